"""Spells NumPy's operators and functions as expressions.

Read `expression_text`, then `arithmetic` and `contractions`.
"""
