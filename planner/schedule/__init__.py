"""Chooses each step's loop order, its temporaries and its copies.

Read `step`, then `search`, which tries the `orders` and improves each by `moves` that store a part,
such as one of the `invariants`. `step_cost` prices a step, from its loops and its `temporaries`.
`choose` does all that for each rewrite of the expression. `lower_step` builds a chosen step, and
`program_builder` lists the steps as a program.
"""
