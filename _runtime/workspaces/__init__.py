"""Folds lanes by coordinate, for reductions whose loops lie outside a free index.

Read `scatter_term`, `accumulator`, then `workspace`.
"""
