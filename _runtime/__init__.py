"""Runs planned programs on buffers, a block of lanes at a time."""
