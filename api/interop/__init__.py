"""Shares the arrays of other libraries as storage.

Read `scipy`, then the module of each other library.
"""
