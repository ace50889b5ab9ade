"""Reads an expression's text into a syntax tree, and writes it back.

Read `syntax`, then `parser`, which calls on `subscripts`, `expansions` and `definitions`. `extents`
sizes the indices, and `unparse` makes text again.
"""
