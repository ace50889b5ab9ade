"""Holds the platform calls, memory and index arrays that every other room uses.

Read `platform`, `indices`, `memory`, then `operand`.
"""
