"""The kernels for reductions, dense rows and results, each with its cost beside its lowering.

`dots`, `rows` and `sinks` each end in a table, of which the first kernel to match is the one that
is priced and the one that runs. `row_products` and `tile_products` recognise the dense shapes.
"""
