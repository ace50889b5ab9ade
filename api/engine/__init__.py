"""Binds a call's operands, finds its program and runs it.

Read `calls`, then `operands`, `recipe`, `cache`, `arguments` and `execution`, which runs the
passes. `subscripts` checks those that are computed, and `by_hand` serves iteration from Python.
"""
