"""Turns the text of an expression and the kinds of its operands into an immutable program.

`pipeline` runs the passes. Each folder imports only earlier ones: `formats`, `language`, `program`,
`algebra`, `rewrites`, `lattice`, `lowering`, `fusion`, `schedule`, `chunked`, `gradients`.
"""
