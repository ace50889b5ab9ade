"""Describes what the runtime runs. It is the planner's only contract with the runtime.

Read `loops`, then `steps`. `sizes` and `constants` are a program's arguments; `explain` prints it,
and `inspection` answers questions about its loops. `formulas` groups their arithmetic. For bound
plans, `fixed_parts` finds what is the same in every call, and `replay` has the parts that keep it.
"""
