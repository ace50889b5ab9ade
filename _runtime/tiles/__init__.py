"""Dense contractions by BLAS, a tile at a time.

Read `multiplier` and `lane_groups`, then their two users: `matrix_rows` and `outer_products`.
"""
