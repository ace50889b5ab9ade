"""coiterate beside the kernels that MLIR's sparsifier compiles.

`operands` holds a sparse operand for both sides, and `workloads` lists what they compute. `linalg`
writes an expression in MLIR, and `kernels` compiles and calls that.
"""
