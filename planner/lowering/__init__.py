"""Turns an expression in a loop order into the loops, streams and columns of a program.

Read `lower` first, which builds the columns. Its class extends that of `nests`, which opens the
loops, and of `conditions`. `positions` finds where an access is stored, `iterators` walks its
levels, `entries` tells what a walk implies, and `relations` lowers comparisons of indices.
`selection` and `in_place` build the parts for `topk` and for updates. `division` plans the tasks,
and `descriptions` puts a step into words for warnings and errors. `hand_programs` stacks the same
iterators for `co.coiterate`.
"""
