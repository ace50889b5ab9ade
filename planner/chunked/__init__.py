"""Splits an expression over chunked operands. Only Dask uses it.

A chunk is a piece of an operand. A region is a range of each index, over which one task runs.
Read `split`, then `regions` for what one task reads, and `result_info`.
"""
