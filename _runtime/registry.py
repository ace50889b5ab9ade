"""Says which class runs each part of a program."""

from importlib import import_module

# Each of these modules lists its own classes in `NODES`.
MODULES = {
    "driver": ["protocol"],
    "iterators": [
        "level",
        "trivial",
        "dedup",
        "unsorted",
        "tiled",
        "sliced",
        "padded",
        "subsection",
        "occupied",
        "universal",
        "gated",
        "interval",
    ],
    "joins": ["merge_join", "lookup_join", "value_stream"],
    "columns": [
        "positions",
        "values",
        "patched",
        "subset",
        "casts",
        "formula",
        "reduce",
        "reduce_absent",
        "reduce_early",
        "dense_rows",
        "row_products",
    ],
    "tiles": ["tile_dot", "tile_panel", "matrix_rows", "outer_products"],
    "workspaces": ["workspace", "workspace_2d", "best", "sorted_fibers"],
    "sinks": ["store", "scatter", "rows", "sparse", "in_place", "together"],
    "replay": ["recording", "streams", "columns", "slices", "subsets"],
}
CLASSES: dict[type, type] = {
    part: node
    for room, names in MODULES.items()
    for name in names
    for part, node in import_module(f"coiterate._runtime.{room}.{name}").NODES.items()
}
