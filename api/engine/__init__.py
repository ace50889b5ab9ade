"""Binds a call's operands, finds its program and runs it.

Read `calls`, then `operands`, `recipe`, `cache`, `arguments` and `execution`, which runs the
passes. `subscripts` checks those that are computed, `shortcuts` serves the simplest calls, and
`keeping` leads to what a bound plan keeps.
"""
