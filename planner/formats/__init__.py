"""Describes how a tensor is stored, without its buffers.

Read `levels`, then `names` for `Format`, `format_parser` for its text, and `layouts`.
"""
