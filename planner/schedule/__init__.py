"""Chooses each step's loop order, its temporaries and its copies.

Read `step`, then `search`, which tries the `orders`. `pricing` prices each, from the `cost` of its
loops and of its `temporaries`. `choose` does that for each rewrite of the expression. `repack`
copies arrays that lie against the loops, and `masks` finds the work that a condition rules out.
`marked` lets threads share a workspace that lies outside all loops.
"""
