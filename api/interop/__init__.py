"""Shares the arrays of other libraries as storage.

Read `adopt`, which tells the libraries apart, then the module of each.
`listed` is common to several.
"""
