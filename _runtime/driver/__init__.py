"""Defines the block protocol, and the one driver that runs every program.

Read `block`, `protocol`, then `coiterate`. `team` shares among threads the tasks that `cuts`
makes. `shelf` keeps its nodes between calls, and `bindings` gives them each call's arguments.
"""
