"""Chooses each step's loop order, its temporaries and its copies.

Read `step`, then `search`, which tries the `orders` and prices each by `cost`.
"""
