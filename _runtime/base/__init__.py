"""Holds the platform calls, memory, threads and index arrays that every other room uses.

Read `platform`, `indices`, `memory`, `operand`, then `helpers`. `fingerprint` stands alone.
"""
