"""Runs planned programs on buffers, a block of lanes at a time.

The rooms, each importing only earlier ones: `base`, `kernels`, `driver`, `iterators`, `joins`,
`columns`, `tiles`, `workspaces`, `sinks`, `conversion`. `registry` maps a program's parts to their
classes.
"""
