"""Offers other ways to compute an expression, which the scheduler prices against the first.

Read `alternatives`, which lists the rewrites, and `separate`, the node by which one asks for a step
of its own. `distribute` and `defaults` multiply sums out into `terms`, and `cancellation` keeps
that accurate. `integer_chains`, `conditions` and `contraction` split long products.
"""
