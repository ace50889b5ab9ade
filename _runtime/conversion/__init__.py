"""Sorts and checks buffers, without running a program.

Each module stands alone; `api/storage` and `api/io` call them.
"""
