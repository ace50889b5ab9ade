"""Turns the text of an expression and the kinds of its operands into an immutable program.

`pipeline` runs the passes. The rooms, each importing only earlier ones: `formats`, `language`,
`program`, `algebra`, `fusion`, `rewrites`, `lattice`, `schedule`, `lowering`, `chunked`,
`gradients`.
"""
