"""Turns an expression in a loop order into the loops, streams and columns of a program.

Read `lower` first. `positions` finds where an access is stored, `iterators` walks its levels, and
`relations` lowers comparisons of indices. `selection` and `in_place` build the parts for `topk`
and for updates. `division` plans the tasks, and `descriptions` puts a step into words for
warnings and errors. `hand_programs` stacks the same iterators for `co.coiterate`.
"""
