"""What a rewrite may ask of the scheduler: steps of their own, and checks before a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from coiterate.planner.algebra.expressions import Node, parts
from coiterate.planner.program.constants import Facts
from coiterate.planner.records import record


@record
class Separate(Node):
    """Its child, computed beforehand into a temporary."""

    dense: bool | None  # None leaves the choice to the cost model
    share: float  # of the lanes that seem to have work, those that are expected to


def separate(node: Node, dense: bool | None = None, share: float = 1.0) -> Node:
    return Separate(node.dtype, node.fill, (node,), dense, share)


@dataclass
class Context:
    """What one rewrite knows of the call, and what it has come to rely on."""

    facts: Facts
    extents: Mapping[str, float]  # rough ones
    dense_result: bool
    may_assume: bool  # false once an assumption has failed
    assumptions: list[Node] = field(default_factory=list)  # bools that a run checks first


def outermost_separate(root: Node) -> Separate | None:
    return next((part for part in parts(root) if isinstance(part, Separate)), None)
