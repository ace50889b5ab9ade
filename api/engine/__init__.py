"""Binds a call's operands, finds its program and runs it.

Read `calls`, then `operands`, `cache` and `execution`. `by_hand` serves iteration from Python.
"""
