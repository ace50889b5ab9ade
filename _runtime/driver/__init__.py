"""Defines the block protocol, and the one driver that runs every program.

Read `block`, `protocol`, then `coiterate`. `team` keeps nodes between calls, through `bindings`,
and shares among threads the tasks that `cuts` makes.
"""
