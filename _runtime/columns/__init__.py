"""Computes one value for each lane of a loop.

Read `positions` and `values`, then `reduce`. `formula` does the work of several columns of values
in one pass. `dense_rows` and `row_products` give a lane a width.
"""
