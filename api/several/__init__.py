"""Calls whose text ends in `return`, and so may have several results.

Read `lines`, which makes each result an ordinary call, then `stages`, which says which of those
run together, and `script_calls`, which runs them.
"""
