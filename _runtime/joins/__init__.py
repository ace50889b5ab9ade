"""Unites and intersects two streams.

Read `merge_join`, which calls `merge_fibers`, then `lookup_join`.
"""
