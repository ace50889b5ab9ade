"""Writes a step's result.

`store`, `scatter` and `rows` write dense results. `sparse` writes the others, into an `assembly`.
"""
