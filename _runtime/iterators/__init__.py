"""Walks the levels of an operand, with one module for each of MLIR's iterators.

Read `level`, `trivial` and `dedup`, then `affine`, the base of `sliced`, `padded` and `subsection`.
"""
