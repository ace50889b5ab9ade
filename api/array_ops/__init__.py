"""Gives a tensor the rest of NumPy's functions, each as a view, an expression or a conversion.

Read `rebuild`, which chooses a result's format; the other modules can be read in any order.
Functions take NumPy's arguments under NumPy's names.
"""
