"""Spells NumPy's operators and functions as expressions.

Read `protocols`, which routes each call, then `expression_text` and `arithmetic`.
"""
