"""Says in the user's terms what a step computes, and why it sweeps, for warnings and errors.

A loop sweeps if it visits every coordinate of a sparse operand's dimension, stored or not.
"""

from coiterate.planner.algebra.expressions import (
    Between,
    Complete,
    Coordinate,
    Fold,
    Map,
    Node,
    Read,
    Scalar,
    parts,
)
from coiterate.planner.algebra.selections import Ranked
from coiterate.planner.lattice.sources import AllCoordinates, LaneSource, ungated
from coiterate.planner.program.explain import SYMBOLS
from coiterate.planner.program.loops import Sink, Universal
from coiterate.planner.program.sizes import base_name

DEEPEST = 5  # operations that a message spells out, one inside another
REDUCTIONS = {"add": "sum", "multiply": "prod", "minimum": "min", "maximum": "max"}


def may_store_nothing(node: Node, sink: Sink) -> bool:
    """Tells whether a sparse result's last loop visits every coordinate, and keeps only some."""
    is_universal = bool(sink.loops) and isinstance(sink.loops[-1].source, Universal)
    return is_universal and node.fill is not None


def swept_reads(node: Node, index: str, source: LaneSource) -> list[Read]:
    """Gives the reads with a sparse dimension of which the loop visits every coordinate."""
    if not isinstance(ungated(source), AllCoordinates):
        return []
    return [
        read
        for read in parts(node)
        if isinstance(read, Read)
        if any(
            index in subscript.indices and not level.dense
            for level, subscript in zip(read.source.layout, read.by_level, strict=True)
        )
    ]


def cause_of_sweep(root: Node, reads: list[Read]) -> str:
    """Names the smallest part that has one of the swept reads, and is present where that is not."""
    if not reads:
        return ""
    users: set[Node] = set(reads)
    for node in reversed(parts(root)):
        if not users.isdisjoint(node.children):
            users.add(node)
            if node.fill is None and isinstance(node, Map):
                return text_of(node)
    return text_of(root)


def text_of(node: Node, depth: int = DEEPEST) -> str:
    """Writes a node much as the user would, with `...` for whatever lies below `depth`."""
    match node:
        case Read():
            return node.text if node.source.label else "a temporary"
        case Coordinate():
            return base_name(node.index)
        case Scalar():
            return str(node.value.value) if node.value.known else "a scalar"
        case Between():
            return f"a comparison of {', '.join(sorted(map(base_name, node.indices)))}"
    if not node.children:
        return "0"
    if isinstance(node, Ranked):
        return f"the selection along {base_name(node.index)} of {text_of(node.children[0], depth)}"
    if isinstance(node, Complete):
        return text_of(node.fold, depth)
    if len(node.children) == 1 and not isinstance(node, Map | Fold):
        return text_of(node.children[0], depth)
    if depth == 0:
        return "..."
    arguments = [text_of(child, depth - 1) for child in node.children]
    name = node.ufunc.__name__ if isinstance(node, Map | Fold) else "where"
    if isinstance(node, Fold):
        return (
            f"{REDUCTIONS.get(name, name)}({', '.join([*map(base_name, node.bound), *arguments])})"
        )
    if name in SYMBOLS:
        return f"({f' {SYMBOLS[name]} '.join(arguments)})"
    return f"{name}({', '.join(arguments)})"
