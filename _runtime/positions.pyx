"""To be written."""

NODES = {}
