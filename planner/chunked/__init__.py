"""Splits an expression over chunked operands. Only Dask uses it.

Read `split`, then `tiles` for what one task reads, and `result_info`.
"""
