"""Splits an expression over chunked operands into stages, each one plan for every block.

A reduction whose indices lie in one block stays where it is. Any other becomes a stage, whose
blocks' results are merged before the rest of the expression reads them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import ZERO_DECIDES
from coiterate.planner.chunked.result_info import Names, ResultInfo, exact_layout, is_sparse
from coiterate.planner.chunked.tiles import Cuts, aligned, cuts_of
from coiterate.planner.formats.layouts import level_sizes
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.syntax import (
    Access,
    Call,
    Expression,
    IndexValue,
    Number,
    Operator,
    Reduction,
    Selection,
    Subscript,
)
from coiterate.planner.language.unparse import (
    access,
    bare,
    bound_indices,
    call,
    free_indices,
    has_loops,
    is_statistic,
    operate,
)
from coiterate.planner.program.loops import DType

LARGEST_DENSE_BLOCK = 2**31
ON_BYTES: dict[object, str] = {
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.maximum, np.fmax), "maximum"),
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.minimum, np.fmin), "minimum"),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor, np.not_equal), "bitwise_xor"),
}


class Stage(NamedTuple):
    """`name[indices] = body`. Any other index that is cut is one of the body's own reduction."""

    name: str
    indices: tuple[str, ...]
    body: Expression
    cuts: Mapping[str, Cuts]  # of every index in it
    layout: Layout
    dtype: DType
    fill: Any
    by_block: str | None = None  # a reduced index whose blocks the last dimension numbers

    @property
    def partial_layout(self) -> Layout:
        """Of the results that are yet to be merged."""
        if is_sparse(self.layout):
            return exact_layout(self.layout, len(self.indices))
        return layout_of("dense", len(self.indices))


class Context(NamedTuple):
    """What the rest of an expression does with one of its parts."""

    sees_absence: bool  # it tells an absent entry from a stored one that equals the fill
    gates: tuple[Access, ...]  # it ignores the part wherever one of these is absent


def split(
    scope: Names,
    indices: tuple[str, ...],
    body: Expression,
    layout: Layout | None,
    chunks: Mapping[str, Sequence[Cuts]],
) -> list[Stage]:
    """Each stage comes after those that it reads, and the last one gives the result."""
    whole = scope.outline(body, indices)
    layout = whole.layout if layout is None else layout
    level_sizes(layout, [scope.extents[index] for index in indices])  # refuses ragged blocks
    splitter = _Splitter(scope, dict(chunks))
    body = splitter.lowered(body, Context(is_sparse(layout), ()), is_root=True)
    splitter.stage(indices, body, layout, whole)
    return splitter.stages


def merged(stage: Stage, scope: Names, names: Sequence[str]) -> Expression:
    """The stage's reduction over several blocks, from its results in each.

    Like a reduction, it is present wherever one of them is, so no operator may be used that an
    absent argument decides.
    """
    assert isinstance(stage.body, Reduction)
    name = stage.body.ufunc

    def pair(a: Expression, b: Expression) -> Expression:
        if scope.ufunc(name) is np.add and np.isinf(stage.fill):
            return operate("subtract", a, operate("negative", b))
        if scope.ufunc(name) is np.bitwise_and:
            return call("invert", call("bitwise_or", call("invert", a), call("invert", b)))
        return call(name, a, b)

    partials: list[Expression] = [access(partial, bare(stage.indices)) for partial in names]
    return reduce(pair, partials)


class _Splitter:
    def __init__(self, scope: Names, chunks: dict[str, Sequence[Cuts]]) -> None:
        self.scope, self.chunks = scope, chunks
        self.stages: list[Stage] = []

    def lowered(self, part: Expression, context: Context, is_root: bool = False) -> Expression:
        """The same values, with a read of a stage for each reduction that crosses blocks."""
        if isinstance(part, Operator | Call):
            arguments = tuple(
                self.lowered(item, self.context_of(part, n, context)) if has_loops(item) else item
                for n, item in enumerate(part.arguments)
            )
            return replace(part, arguments=arguments)
        if isinstance(part, Selection):
            return self.selected(part)
        if not isinstance(part, Reduction):
            return part
        if is_statistic(part):
            return self.statistic(part, context)
        multiplies = self.scope.ufunc(part.ufunc) is np.multiply
        inner = context._replace(sees_absence=context.sees_absence or multiplies)
        part = replace(part, body=self.lowered(part.body, inner))
        if not self.crosses_blocks(part, part.indices):
            return part
        return self.extracted(self.gated(part, context.gates), context.sees_absence, is_root)

    def crosses_blocks(self, part: Expression, indices: Sequence[str]) -> bool:
        cuts = cuts_of(part, self.chunks, self.scope.extents)
        return any(len(cuts[index]) > 2 for index in indices)

    def statistic(self, part: Reduction, context: Context) -> Expression:
        """Lowers `mean`, `argmax` or `argmin`."""
        part = replace(part, body=self.lowered(part.body, context))
        if not self.crosses_blocks(part, part.indices):
            return part
        if part.ufunc != "mean":
            return self.place_of_extreme(part)
        dtype = self.scope.outline(part).dtype
        working = np.promote_types(dtype, np.float32).type.__name__
        total = self.lowered(Reduction("add", part.indices, call(working, part.body)), context)
        count = Number(float(math.prod(self.scope.extents[index] for index in part.indices)))
        return call(dtype.type.__name__, operate("divide", total, count))

    def place_of_extreme(self, part: Reduction) -> Expression:
        """Finds each block's extreme and its place, then the place in the block that wins."""
        (index,), free = part.indices, free_indices(part)
        cuts = cuts_of(part, self.chunks, self.scope.extents)[index]
        winner, other = (self.scope.index(len(cuts) - 1) for _ in range(2))
        extreme = Reduction("maximum" if part.ufunc == "argmax" else "minimum", (index,), part.body)
        origin = Reduction("minimum", (index,), IndexValue(index))

        def by_block(body: Expression, block: str) -> Access:
            indices, outline = (*free, block), self.scope.outline(body)
            name = self.stage(indices, body, layout_of("dense", len(indices)), outline, index)
            self.chunks[name] = [*self.chunks[name][:-1], (0, len(cuts) - 1)]
            return access(name, bare(indices))

        best = Reduction(part.ufunc, (winner,), by_block(extreme, winner))
        places = by_block(operate("add", part, origin), other)
        chosen = call("where", operate("equal", IndexValue(other), best), places, Number(0))
        return Reduction("add", (other,), chosen)

    def selected(self, part: Selection) -> Expression:
        """Keeps the best of each block, and then the best of those."""
        body, index = self.lowered(part.body, Context(True, ())), part.index
        is_bool = self.scope.outline(body).dtype == bool  # a stage would drop the false ones
        body = call("uint8", body) if is_bool else body
        indices = (*[other for other in free_indices(body) if other != index], index)
        crosses = self.crosses_blocks(body, [index])
        for _ in range(1 + crosses):
            kept = replace(part, body=body, at=bare([index])[0])
            outline = self.scope.outline(kept, indices)
            name = self.stage(indices, kept, exact_layout(outline.layout, len(indices)), outline)
            self.chunks[name] = [*self.chunks[name][:-1], (0, self.scope.extents[index])]
            body = access(name, bare(indices))
        body = access(name, [*bare(indices[:-1]), part.at])
        return call("bool", body) if is_bool else body

    def context_of(self, parent: Operator | Call, n: int, context: Context) -> Context:
        """Of the parent's argument `n`."""
        name = parent.ufunc if isinstance(parent, Operator) else parent.function
        ufunc, (sees_absence, gates) = self.scope.ufunc(name), context
        if name == "where" and n:
            test = self.scope.outline(call("not_equal", parent.arguments[0], Number(0)))
            if test.fill is not None and bool(test.fill) == (n == 2):
                gates += test.gates
        elif ufunc is np.add:
            fill = self.scope.outline(parent.arguments[n]).fill
            sees_absence |= fill is not None and bool(np.isinf(fill))
        elif ufunc in ZERO_DECIDES:
            # As a float, since a Python integer may fit no dtype.
            other = self.scope.outline(operate("multiply", parent.arguments[1 - n], Number(1.0)))
            harmless = other.constant is not None and other.constant and np.isfinite(other.constant)
            sees_absence |= n in ZERO_DECIDES[ufunc] and not harmless
            if 1 - n in ZERO_DECIDES[ufunc] and other.fill == 0:
                gates += other.gates
        return Context(sees_absence, gates)

    def gated(self, part: Reduction, gates: Sequence[Access]) -> Reduction:
        """Keeps `M[i,j] * sum(k, U[i,k] * V[j,k])` from computing the sum at every `i, j`."""
        free = set(free_indices(part))
        for gate in dict.fromkeys(gates):
            if len(free) > 1 and free >= set(free_indices(gate)):
                body = self.scope.outline(part.body)
                neutral = body.dtype.type(self.scope.ufunc(part.ufunc) is np.multiply)
                rest = access(self.scope.scalar(neutral if body.fill is None else body.fill))
                part = replace(part, body=call("where", call("stored", gate), part.body, rest))
        return part

    def extracted(self, part: Reduction, sees_absence: bool, is_root: bool) -> Expression:
        """Reads the reduction from stages whose merging loses nothing."""
        ufunc, dtype = self.scope.ufunc(part.ufunc), self.scope.outline(part).dtype
        if dtype == np.float16 and ufunc in (np.add, np.multiply):  # round once, not in each block
            wide = replace(part, body=call("float32", part.body))
            return call("float16", self.extracted(wide, sees_absence, False))
        if ufunc is np.multiply and self.scope.outline(part.body).fill == 0:
            # An absent factor gives 0 even against inf, and a block's 0 does not say if it had one.
            present = call("isnan", operate("multiply", part.body, access("nan")))
            count = self.read(Reduction("add", part.indices, present), sees_absence)
            lanes = Number(math.prod(self.scope.extents[index] for index in part.indices))
            zero = call(dtype.type.__name__, call("imag", count))
            return call("where", operate("equal", count, lanes), self.read(part, False), zero)
        if is_root:
            return part
        if dtype.kind == "b" and sees_absence and ufunc in ON_BYTES:  # bools would be pruned
            body = call("uint8", call("bool", part.body))
            return call("bool", self.read(Reduction(ON_BYTES[ufunc], part.indices, body), True))
        return self.read(part, sees_absence)

    def read(self, part: Reduction, sees_absence: bool) -> Access:
        free = free_indices(part)
        # A scalar could not be absent, and would become part of its reader's fill.
        indices = free or (self.scope.index(1),)
        outline = self.scope.outline(part, indices)
        layout, cuts = outline.layout, cuts_of(part, self.chunks, self.scope.extents)
        volume = math.prod(max(b - a for a, b in itertools.pairwise(cuts[k])) for k in indices)
        if outline.fill is not None and (sees_absence or volume > LARGEST_DENSE_BLOCK):
            layout = exact_layout(layout, len(indices))
        return access(self.stage(indices, part, layout, outline), bare(free) or [Subscript(())])

    def stage(
        self,
        indices: tuple[str, ...],
        body: Expression,
        layout: Layout,
        outline: ResultInfo,
        by_block: str | None = None,
    ) -> str:
        extents = {index: self.scope.extents[index] for index in (*indices, *bound_indices(body))}
        cuts = cuts_of(body, self.chunks, extents)
        if by_block:
            cuts[indices[-1]] = tuple(range(len(cuts[by_block])))
        for level in layout:
            index = indices[level.dimension]
            cuts[index] = aligned(cuts[index], level.mod or 1)
        fill = outline.stored_fill if is_sparse(layout) else outline.dtype.type(0)
        name = self.scope.temporary(layout, outline.dtype, fill)
        self.chunks[name] = [cuts[index] for index in indices]
        self.stages.append(Stage(name, indices, body, cuts, layout, outline.dtype, fill, by_block))
        return name
