"""Recognises the parts of an expression that one kernel can run.

`fused_forms` makes every choice; `row_products` and `tile_products` match the dense shapes.
"""
