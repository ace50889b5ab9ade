"""Chooses each step's loop order, its temporaries and its copies.

Read `step`, then `search`, which tries the `orders`. `step_cost` prices each, from its `loop_cost`
and its `temporaries`. `choose` does that for each rewrite of the expression. `repack`
copies arrays that lie against the loops.
`marked` lets threads share a workspace that lies outside all loops.
"""
