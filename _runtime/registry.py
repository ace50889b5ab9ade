"""Which class runs each part of a program."""

from importlib import import_module

MODULES = (
    *("core", "fibers", "trivial", "dedup", "sliced", "padded", "subsection"),
    *("lookup", "streams", "occupied", "joins", "workspace", "planes"),
    *("positions", "values", "casts", "folds", "gaps"),
    *("rows", "panels", "sinks", "scatter", "assembly"),
)
CLASSES: dict[type, type] = {
    part: node
    for name in MODULES
    for part, node in import_module(f"coiterate._runtime.{name}").NODES.items()
}
