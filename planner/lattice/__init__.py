"""Finds where a loop has work, and which of its operands produce the lanes.

Read `lattice`, then `cases`, which lists it, and `join_tree`, which prices it from
`cost_constants`. `masks` finds the work that a condition rules out.
"""
