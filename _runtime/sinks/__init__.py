"""Writes a step's result.

`store` and `scatter` write dense results, and `sparse` assembles the others.
"""
