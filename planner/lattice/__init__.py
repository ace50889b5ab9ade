"""Finds where a loop has work, which of its operands produce the lanes, and what that costs.

`lattice` says where an expression is present, and `cases` lists the combinations of operands.
`join_tree` picks each loop's source of lanes, and `loop_cost` prices whole nests of loops, from
`cost_constants`. `intervals` bounds a loop by comparisons of indices, `masks` finds the work that
a condition rules out, and `sortedness` says which unsorted operands a nest can use as they are.
"""
