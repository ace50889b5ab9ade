"""Reads and writes files.

Read `load_save`, then the module of each kind of file.
"""
