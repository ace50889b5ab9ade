"""Holds, checks, views and converts a tensor's buffers.

Read `data`, `validation` and `view_axes`, then `convert`, which calls most of the others.
`ownership` says who may share a pattern.
`tensor_data` joins buffers, a fill and a view into what the later rooms pass around.
"""
