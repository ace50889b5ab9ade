"""Defines the block protocol, and the one driver that runs every program.

Read `protocol`, then `coiterate`.
"""
