"""Offers other ways to compute an expression, which the scheduler prices against the written one.

Read `alternatives` first: it says what a rewrite gives, and how it declares what it assumes.
`contractions` reads any reduction as a product in one of the `semirings`, by the rules in `flatten`
and with premises from `ranges`. `regroup` offers that form as it is, split into steps by
`eliminate`, or summed by `expand` as its `terms`, which `cancellation` keeps accurate. `blocks`
stands alone.
"""
