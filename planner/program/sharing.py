"""Makes one loop of those that run over the same lanes, and computes what they share once.

    for k in A[i,:]: t = add of exp(A[i,k])          for k in A[i,:]:
    for j in A[i,:]: store exp(A[i,j]) / t      ->     e = exp(A[i,k]); t = add of e; store e / t

It compares finished parts, so walks of one level are shared whatever their indices are called.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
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
    Together,
    Total,
    Workspace,
)
from coiterate.planner.program.selection import Best

_Sink = TypeVar("_Sink", bound=Sink)
_ONLY_PRINTED = {"label", "index", "cases", "swept"}  # fields that do not bear on what is computed


class Signatures:
    """Gives parts keys that are equal if the parts have the same lanes and values."""

    def __init__(self) -> None:
        self.known: dict[Any, object] = {}
        self.by_fields: dict[tuple[Any, ...], object] = {}

    def of(self, item: Any) -> Any:
        """Gives the key of a part, or of the value of one of its fields."""
        if type(item) is tuple:
            return tuple(map(self.of, item))
        if not is_part(item):
            return item
        if item not in self.known:
            names = [name for name in item.__dataclass_fields__ if name not in _ONLY_PRINTED]
            fields = type(item), *map(self.of, [getattr(item, name) for name in names])
            self.known[item] = self.by_fields.setdefault(fields, object())
        return self.known[item]


def with_shared_loops(sink: _Sink) -> _Sink:
    """Gives the same step, in which folds and sinks over the same lanes run one loop."""
    parts = parts_under(sink)
    loops = [*dict.fromkeys(p.loops[-1] for p in parts if isinstance(p, Sink) and p.loops)]
    loops += [part.body.loop for part in parts if type(part) is Reduce]
    loops += [part.inner for part in parts if isinstance(part, Panel)]
    loops = [loop for loop in loops if _can_hold(loop)]  # one for each reader
    if len({loop.parent for loop in loops}) == len(loops):
        return sink
    signatures = Signatures()
    counts = Counter((loop.parent, signatures.of(loop)) for loop in loops)
    shared = {loop for loop in loops if counts[loop.parent, signatures.of(loop)] > 1}
    # Under a fiber that is too long to hold, each reader would run the others' inner folds too.
    shared = {loop for loop in shared if loop.parent not in shared}
    merged: _Sink = _Merger(shared, signatures).merge(sink) if shared else sink
    return merged


def run_together(sinks: Sequence[Sink], signatures: Signatures) -> Together:
    """Gives one sink that does the work of several, whose first loops have the same lanes."""
    shared = {loop for sink in sinks if (loop := sink.loops[0].parent)}

    def branch(numbers: list[int], depth: int) -> Together:
        """Joins some sinks whose loops are the same above `depth`, as far down as they stay so."""
        groups: dict[Hashable, list[int]] = {}
        for n in numbers:
            key = signatures.of(sinks[n].loops[depth]) if depth < len(sinks[n].loops) else n
            groups.setdefault(key, []).append(n)
        if len(groups) == 1:
            shared.update(sinks[n].loops[depth] for n in numbers)
            return branch(numbers, depth + 1)
        return Together(
            loops=sinks[numbers[0]].loops[:depth],
            sinks=tuple(branch(g, depth) if g[1:] else sinks[g[0]] for g in groups.values()),
            numbers=tuple(None if g[1:] else g[0] for g in groups.values()),
        )

    whole = branch(list(range(len(sinks))), 0)
    totals = [sink.values for sink in sinks if isinstance(sink, Total)]
    merged: Together = _Merger(shared, signatures, apart=totals).merge(whole)
    return with_shared_loops(merged)


def _can_hold(loop: Loop) -> bool:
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
    """Rebuilds parts with one object for the `shared` loops that are equal, and their columns.

    The columns `apart` stay so, since each holds the running total of its own sink.
    """

    def __init__(
        self, shared: set[Loop], signatures: Signatures, apart: Collection[Column] = ()
    ) -> None:
        self.shared, self.signatures, self.apart = shared, signatures, apart
        self.merged: dict[Hashable, Any] = {}

    def merge(self, item: Any) -> Any:
        """Gives a part, or a field of one, over the merged loops and columns."""
        if type(item) is tuple:
            return tuple(map(self.merge, item))
        if not is_part(item):
            return item
        key = item
        if isinstance(item, Column) and item.loop in self.shared and item not in self.apart:
            key = self.merge(item.loop), self.signatures.of(item)
        elif item in self.shared:
            key = self.merge(item.parent), self.signatures.of(item)
        if key not in self.merged:
            names = item.__dataclass_fields__
            values = map(self.merge, [getattr(item, name) for name in names])
            self.merged[key] = replace(item, **dict(zip(names, values, strict=True)))
        return self.merged[key]
