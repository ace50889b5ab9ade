"""Bounds how many terms a sum adds into any one of its results.

Extents alone bound a dense sum. A sparse one also depends on its operands' *crowds*: the most
entries that share a row, a column or a label. Those take a pass to count, so here they are symbols.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

from coiterate.planner.algebra.expressions import (
    Between,
    Cast,
    Fold,
    Node,
    Present,
    Read,
    Scalar,
    is_equality,
)
from coiterate.planner.algebra.relations import INT64
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.lattice.lattice import Lattice, Union, conjuncts
from coiterate.planner.program.constants import Constant, Facts, argument, derived, literal
from coiterate.planner.program.sizes import Symbol, base_name, extent_symbol

Indices: TypeAlias = frozenset[str]


class Crowd(NamedTuple):
    """The most positions of a tensor's last sparse level that agree in some of its levels.

    Of an array of labels, it is the most items that are equal.
    """

    tensor: TensorInfo
    levels: tuple[int, ...]

    @property
    def symbol(self) -> Symbol:
        return "crowd", str(self.tensor.origin), sum(1 << level for level in self.levels)


class Count(NamedTuple):
    """An upper bound on a number of terms."""

    exact: Constant  # from one call's extents and crowds
    typical: float  # what that comes to if entries are spread evenly
    most: float  # what it can come to in any call that has the plan's rough sizes
    crowds: tuple[Crowd, ...] = ()


class Choices(NamedTuple):
    """How many values some indices can take together, once all that are not open are fixed."""

    indices: Indices
    number: Count


def _known(number: int) -> Count:
    return Count(literal(number), typical=number, most=number)


def _combined(function: Callable[[Any, Any], Any], a: Count, b: Count) -> Count:
    return Count(
        exact=derived(function, a.exact, b.exact),
        typical=function(a.typical, b.typical),
        most=function(a.most, b.most),
        crowds=tuple(dict.fromkeys(a.crowds + b.crowds)),
    )


def _times(a: float, b: float) -> float:
    return a and b and a * b  # no terms, even beside an unbounded count


class SumLengths:
    """Counts the points at which a node is present, over some *open* indices."""

    def __init__(self, extents: Mapping[str, float], facts: Facts) -> None:
        self.extents, self.facts = extents, facts
        self.found: dict[tuple[Lattice | Node, Indices], Count] = {}

    def of(self, part: Lattice | Node, indices: Indices) -> Count:
        """Fixes the indices a few at a time, each time by the factor that leaves fewest choices.

        For `A[i,k] * B[k,l] * C[l,j]` over `k` and `l`, that is a row of `A` times a row of `B`.
        """
        if (part, indices) in self.found:
            return self.found[part, indices]
        factors, unfixed, total = conjuncts(part), indices, _known(1)
        for read in factors:  # each duplicate is a term, so no smaller count can stand for these
            may_repeat = isinstance(read, Read) and not read.source.ordered
            if may_repeat and (chosen := self.choices(read, unfixed)):
                total, unfixed = _combined(_times, total, chosen.number), unfixed - chosen.indices
        while unfixed:
            chosen = self.fewest_choices(factors, unfixed)
            total, unfixed = _combined(_times, total, chosen.number), unfixed - chosen.indices
        self.found[part, indices] = total
        return total

    def fewest_choices(self, factors: Sequence[Node | Union], indices: Indices) -> Choices:
        """Takes the factors that narrow some indices most, or else all of the shortest index."""
        shortest = frozenset([min(sorted(indices), key=lambda k: self.extents[base_name(k)])])
        counts: dict[Indices, Count] = {}
        for factor in factors:
            if found := self.choices(factor, indices):
                so_far = counts.get(found.indices) or self.volume(found.indices)
                counts[found.indices] = _combined(min, so_far, found.number)
        if not counts:
            return Choices(shortest, self.volume(shortest))
        best = min(counts, key=lambda some: counts[some].typical / (self.volume(some).typical or 1))
        return Choices(best, counts[best])

    def volume(self, indices: Indices) -> Count:
        total = _known(1)
        for index in sorted(indices):
            rough = self.extents[base_name(index)]
            extent = Count(argument(extent_symbol(index)), typical=rough, most=_at_most(rough))
            total = _combined(_times, total, extent)
        return total

    def choices(self, factor: Node | Union, indices: Indices) -> Choices | None:
        """Gives None if the factor narrows none of the open indices."""
        if isinstance(factor, Union):
            counts = [self.of(part, indices) for part in factor.parts]
            return Choices(indices, reduce(partial(_combined, operator.add), counts, _known(0)))
        if not (own := indices & factor.indices):
            return None
        if isinstance(factor, Fold):
            return Choices(own, self.of(factor.body, own.union(factor.bound)))
        if isinstance(factor, Between):
            return self.allowed_by(factor, own)
        assert isinstance(factor, Read)
        return _entries(factor, own)

    def allowed_by(self, relation: Between, indices: Indices) -> Choices | None:
        """Counts what a comparison of indices allows: one value, a band, or the uses of a label."""
        low, high = relation.children
        in_form = indices.intersection(relation.form.indices)
        if not in_form:
            return self.sharing_a_label(relation, indices) if is_equality(relation) else None
        if len(in_form) > 1 or indices & (low.indices | high.indices):
            return None
        if is_equality(relation):
            return Choices(in_form, _known(1))
        if isinstance(low, Scalar) and isinstance(high, Scalar):
            width = self.facts.ask(_rough_width, low.value, high.value)
            return None if width is None else Choices(in_form, _known(width))
        return None

    def sharing_a_label(self, relation: Between, indices: Indices) -> Choices | None:
        """Counts the values of `i` for which `g[i] == c`, with `c` fixed."""
        labels = relation.children[0]
        while isinstance(labels, Present) or (isinstance(labels, Cast) and labels.dtype == INT64):
            labels = labels.children[0]
        if not (isinstance(labels, Read) and labels.fill is None and labels.dtype.kind in "iu"):
            return None
        if _solved_for(labels.subscripts, indices) != indices:
            return None
        n_labels = self.volume(frozenset(relation.form.indices)).typical
        crowd = Crowd(labels.source, levels=())
        typical = self.volume(indices).typical / max(n_labels, 1)
        return Choices(indices, Count(argument(crowd.symbol), typical, math.inf, (crowd,)))


def _entries(read: Read, indices: Indices) -> Choices | None:
    """Counts a read's entries under the subscripts that have no open index."""
    tensor = read.source
    while isinstance(tensor.origin, TensorInfo):  # an operand's counts are kept, but not a copy's
        tensor = tensor.origin
    layout = tensor.tiled_layout or tensor.layout
    depth = max((n + 1 for n, level in enumerate(layout) if not level.dense), default=0)
    carried = {level.dimension for level in layout[:depth]}
    if not (solved := _solved_for([read.subscripts[n] for n in carried], indices)):
        return None
    fixed = {n for n in carried if indices.isdisjoint(read.subscripts[n].indices)}
    crowd = Crowd(tensor, tuple(n for n in range(depth) if layout[n].dimension in fixed))
    n_entries, shape = tensor.n_entries, tensor.hints.shape
    uncarried = [size for n, size in enumerate(shape) if n not in carried]
    typical = n_entries / max(math.prod([*uncarried, *(shape[n] for n in fixed)]), 1)
    # Each position under the last sparse level may stand for a row or a column of a tile.
    in_tile = math.prod(n.mod or 1 for n in layout[depth:] if n.dimension in carried - fixed)
    exact = derived(operator.mul, argument(crowd.symbol), literal(in_tile))
    # A temporary's entries are a guess, and those of a level that declares duplicates are too.
    is_measured = isinstance(tensor.origin, str) and layout[depth - 1].unique
    most = _at_most(n_entries) if is_measured else math.inf
    return Choices(solved, Count(exact, typical, most, (crowd,)))


def _solved_for(subscripts: Sequence[Subscript | Indirect[Node]], indices: Indices) -> Indices:
    """Finds the open indices that coordinates give away, each being alone in an affine form."""
    own = [indices.intersection(s.indices) for s in subscripts if isinstance(s, Subscript)]
    return frozenset().union(*[some for some in own if len(some) == 1])


def _at_most(rough: float) -> float:
    """Bounds a size that was rounded to the nearest power of two."""
    return rough * math.sqrt(2)


def _rough_width(low: Any, high: Any) -> int | None:
    """Rounds a band's width up, so coarsely that a scalar seldom calls for another plan."""
    width = int(high) - int(low) + 1
    return next((most for most in (16, 256, 4096) if width <= most), None)
