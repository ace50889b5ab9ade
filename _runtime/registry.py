"""Says which class runs each part of a program."""

from importlib import import_module

from coiterate.planner.program import loops

# Each of these modules lists its own classes in `NODES`.
MODULES = {
    "driver": ["protocol"],
    "iterators": [
        "level",
        "trivial",
        "dedup",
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
        "casts",
        "reduce",
        "reduce_absent",
        "dense_rows",
        "row_products",
    ],
    "workspaces": ["workspace", "workspace_2d", "best"],
    "sinks": ["store", "scatter", "rows", "sparse", "in_place"],
}
CLASSES: dict[type, type] = {
    part: node
    for room, names in MODULES.items()
    for name in names
    for part, node in import_module(f"coiterate._runtime.{room}.{name}").NODES.items()
}

# The nodes of a step are kept for its next call if all of them are listed here. To be listed, a
# class forgets in `begin_call` whatever it remembers of an operand from one task to the next, and
# frees in `end_call` whatever counts against `max_bytes`.
REUSABLE = frozenset(
    CLASSES[part]
    for part in [
        *(loops.Loop, loops.Fibers, loops.Trivial, loops.Dedup, loops.Universal, loops.Gated),
        *(loops.Sliced, loops.Padded, loops.SubsectionTraversal, loops.NonEmptySubsection),
        *(loops.Join, loops.Values, loops.Workspace, loops.Drained, loops.WorkspaceProbe),
        *(loops.Linear, loops.LaneNumber, loops.Inside, loops.Position, loops.Locate, loops.RunEnd),
        *(loops.Broadcast, loops.Expand, loops.Load, loops.Payload, loops.Apply, loops.Convert),
        *(loops.Choose, loops.IsPresent, loops.Everywhere, loops.Reduce, loops.FoldGaps),
        *(loops.OperandRows, loops.ComputedRows, loops.RowElement, loops.RowTerm, loops.RowDot),
        *(loops.Panel, loops.StoreRows, loops.ScatterRows),
        *(loops.Store, loops.Scatter, loops.Total, loops.Assemble, loops.AssembleRows),
    ]
)
