"""Products of dense tiles: large ones by BLAS, and small ones by kernels of our own.

Read `multiplier` and `lane_groups`, then their two users: `matrix_rows` and `outer_products`.
`tile_dot` and `tile_panel` multiply stored tiles by a vector and by a matrix.
"""
