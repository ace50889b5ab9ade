"""Makes one loop of those that run over the same lanes, and computes what they share once.

    for k in A[i,:]: t = add of exp(A[i,k])          for k in A[i,:]:
    for j in A[i,:]: store exp(A[i,j]) / t      ->     e = exp(A[i,k]); t = add of e; store e / t

It compares finished parts, so walks of one level are shared whatever their indices are called.
Loops over every coordinate must have the same index, since each index has an extent of its own.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, TypeVar

from coiterate.planner.program.inspection import inputs_of, is_part, parts_under
from coiterate.planner.program.loops import (
    Column,
    Join,
    Loop,
    Panel,
    Reduce,
    Sink,
    Stream,
    Workspace,
)
from coiterate.planner.program.selection import Best

_Sink = TypeVar("_Sink", bound=Sink)
_ONLY_PRINTED = {"label", "index", "cases", "swept"}  # fields that do not bear on what is computed


def with_shared_loops(sink: _Sink) -> _Sink:
    """Gives the same step, in which folds over the same lanes, and the sink, run one loop."""
    parts = parts_under(sink)
    loops = [part.body.loop for part in parts if type(part) is Reduce]
    loops += [part.inner for part in parts if isinstance(part, Panel)]
    loops = [loop for loop in dict.fromkeys([*sink.loops[-1:], *loops]) if _can_share(loop)]
    if len({loop.parent for loop in loops}) == len(loops):
        return sink
    merger = _Merger()
    lanes = {loop: (loop.parent, merger.key_of(loop.source)) for loop in loops}
    counts = Counter(lanes.values())
    shared = {loop for loop in loops if counts[lanes[loop]] > 1}
    # The runtime can hold the block of only one loop in a nest.
    merger.shared = {loop for loop in shared if loop.parent not in shared}
    merged: _Sink = merger.merge(sink) if shared else sink
    return merged


def _can_share(loop: Loop) -> bool:
    """Tells whether a loop lies inside another, and its stream can be left after any block."""
    if loop.parent is None or loop.parent.parent is None:
        return False
    pending: list[Any] = [loop.source]
    for part in pending:
        if isinstance(part, Workspace | Best | Join):
            return False
        pending += [item for item in inputs_of(part) if isinstance(item, Stream | Workspace)]
    return True


class _Merger:
    """Rebuilds parts from the leaves up, with one object for those that are equal."""

    def __init__(self) -> None:
        self.shared: set[Loop] = set()
        self.merged: dict[Any, Any] = {}
        self.by_key: dict[Hashable, Any] = {}

    def key_of(self, item: Any) -> Hashable:
        """Gives what decides the lanes or values of a part, down to the loops that it lies in."""
        if type(item) is tuple:
            return tuple(map(self.key_of, item))
        return self.fields_of(item) if is_part(item) and not _is_built_once(item) else item

    def fields_of(self, part: Any) -> Hashable:
        """Gives a part's type, and the key of each field that bears on what it computes."""
        names = [name for name in part.__dataclass_fields__ if name not in _ONLY_PRINTED]
        return type(part), *[self.key_of(getattr(part, name)) for name in names]

    def merge(self, item: Any) -> Any:
        """Gives a part, or a field of one, over the merged loops and columns."""
        if type(item) is tuple:
            return tuple(map(self.merge, item))
        if not is_part(item):
            return item
        if item not in self.merged:
            fields = {name: self.merge(getattr(item, name)) for name in item.__dataclass_fields__}
            new = replace(item, **fields)
            if (item.loop if isinstance(item, Column) else item) in self.shared:
                new = self.by_key.setdefault(self.fields_of(new), new)
            self.merged[item] = new
        return self.merged[item]


def _is_built_once(part: Any) -> bool:
    """Tells whether the runtime has one node for a part, however many others refer to it."""
    return isinstance(part, Loop | Column)
