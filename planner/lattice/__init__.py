"""Finds where a loop has work, which of its operands produce the lanes, and what that costs.

`lattice` says where an expression is present, and `cases` lists the combinations of operands.
`join_tree` picks each loop's source of lanes among the `sources`, by their `fanouts`, and
`loop_cost` prices whole nests of loops, from `cost_constants`. `intervals` bounds a loop by
comparisons of indices, `coverage` by its extent, and `masks` by a condition. `duplicates` and
`sortedness` say which unsorted operands a nest can use as they are.
"""
