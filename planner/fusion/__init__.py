"""The kernels for reductions, dense rows and results, each with its cost beside its lowering.

`dots`, `rows`, `dense_sinks` and `sparse_sinks` each end in a table, of which the first kernel to
match is the one that is priced and the one that runs. `sinks` has what the last two share.
`row_products` and `tile_products` recognise the dense shapes.
"""
