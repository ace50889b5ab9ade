"""Computes one value for each lane of a loop.

Read `positions` and `values`, then `reduce`. `dense_rows` and `row_products` give a lane a width.
"""
