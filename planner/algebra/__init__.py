"""Gives expressions their dtypes and fills, and rewrites them into equal ones.

Read `expressions`, then `typecheck`, which builds them through `elementwise` and `reductions`.
"""
