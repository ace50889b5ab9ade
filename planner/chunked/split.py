"""Splits an expression over chunked operands into stages, each of which runs in every region.

A reduction whose indices lie in one region stays where it is. Any other becomes a stage, whose
regions' results are merged before the rest of the expression reads them.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import deciding_places
from coiterate.planner.chunked.regions import Cuts, align_cuts, cuts_of
from coiterate.planner.chunked.result_info import Names, ResultInfo, is_sparse, unpadded_layout
from coiterate.planner.errors import ExpressionError
from coiterate.planner.formats.layouts import level_sizes
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.extents import reach
from coiterate.planner.language.spellings import SORTS
from coiterate.planner.language.syntax import (
    IS_PRESENT,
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
    call,
    free_indices,
    has_loops,
    is_statistic,
    operate,
    reduced_indices,
)
from coiterate.planner.program.loops import DType

LARGEST_DENSE_CHUNK = 2**31
# Reductions of bools, as those of uint8 that give the same values and keep their zeros stored.
ON_UINT8: dict[object, str] = {
    **dict.fromkeys((np.logical_or, np.bitwise_or, np.maximum, np.fmax), "maximum"),
    **dict.fromkeys((np.logical_and, np.bitwise_and, np.minimum, np.fmin), "minimum"),
    **dict.fromkeys((np.logical_xor, np.bitwise_xor, np.not_equal), "bitwise_xor"),
}


class Stage(NamedTuple):
    """One assignment, `name[indices] = body`, that runs as a task in each region.

    An index that is cut, and is not among `indices`, belongs to the body's outermost reduction. The
    results of its regions are then merged.
    """

    name: str
    indices: tuple[str, ...]
    body: Expression
    cuts: Mapping[str, Cuts]  # of every index in it
    layout: Layout
    dtype: DType
    fill: Any
    by_region: str | None = None  # a reduced index whose regions the last dimension numbers

    @property
    def partial_layout(self) -> Layout:
        """The layout of each region's result, if those are yet to be merged."""
        if is_sparse(self.layout):
            return unpadded_layout(self.layout, len(self.indices))
        return layout_of("dense", len(self.indices))


class Context(NamedTuple):
    """What the rest of an expression does with one of its parts."""

    sees_absence: bool  # it tells an absent entry from a stored one that equals the fill
    masks: tuple[Access, ...]  # it ignores the part wherever one of these is absent


def split(
    scope: Names,
    indices: tuple[str, ...],
    body: Expression,
    layout: Layout | None,
    chunks: Mapping[str, Sequence[Cuts]],
) -> list[Stage]:
    """Splits `result[indices] = body` into stages, for operands that have these `chunks`.

    Each stage comes after those that it reads, and the last one gives the result.
    """
    whole = scope.describe(body, indices)
    layout = whole.layout if layout is None else layout
    level_sizes(
        layout, [scope.extents[index] for index in indices]
    )  # refuses blocks that do not divide
    splitter = _Splitter(scope, dict(chunks))
    body = splitter.split_part(body, Context(is_sparse(layout), ()), is_root=True)
    splitter.add_stage(indices, body, layout, whole)
    return splitter.stages


def merge_regions(stage: Stage, scope: Names, names: Sequence[str]) -> Expression:
    """Gives the expression that finishes a stage's reduction from its regions' results, `names`.

    Like a reduction, it is present wherever one of them is, so it may use no operator whose result
    an absent argument decides.
    """
    assert isinstance(stage.body, Reduction)
    name = stage.body.ufunc

    def pair(a: Expression, b: Expression) -> Expression:
        if scope.ufunc(name) is np.add and np.isinf(stage.fill):
            # An absent infinity decides a sum of real numbers, but not one of complex numbers.
            both = np.promote_types(stage.dtype, np.complex64).type.__name__
            total = operate("add", call(both, a), call(both, b))
            return (
                total
                if stage.dtype.kind == "c"
                else call(stage.dtype.type.__name__, call("real", total))
            )
        if scope.ufunc(name) is np.bitwise_and:
            return call("invert", call("bitwise_or", call("invert", a), call("invert", b)))
        return call(name, a, b)

    partials: list[Expression] = [access(partial, bare(stage.indices)) for partial in names]
    return reduce(pair, partials)


class _Splitter:
    """Walks an expression, and collects a stage for each part that crosses regions."""

    def __init__(self, scope: Names, chunks: dict[str, Sequence[Cuts]]) -> None:
        self.scope, self.chunks = scope, chunks
        self.stages: list[Stage] = []

    def split_part(self, part: Expression, context: Context, is_root: bool = False) -> Expression:
        """Gives the same values, reading a stage for each reduction that crosses regions."""
        if isinstance(part, Operator | Call):
            arguments = tuple(
                self.split_part(item, self.context_of(part, n, context))
                if has_loops(item)
                else item
                for n, item in enumerate(part.arguments)
            )
            return replace(part, arguments=arguments)
        if isinstance(part, Selection):
            return self.split_selection(part)
        if not isinstance(part, Reduction):
            return part
        if part.is_shift and not all(self.scope.extents[index] for index in part.indices):
            part = Reduction("add", part.indices, part.body)  # a maximum of nothing is refused
        if is_statistic(part):
            return self.split_statistic(part, context)
        multiplies = self.scope.ufunc(part.ufunc) is np.multiply
        inner = context._replace(sees_absence=context.sees_absence or multiplies)
        part = replace(part, body=self.split_part(part.body, inner))
        if not self.crosses_regions(part, part.indices):
            return part
        return self.extract_reduction(
            self.mask_body(part, context.masks), context.sees_absence, is_root
        )

    def crosses_regions(self, part: Expression, indices: Sequence[str]) -> bool:
        """Tells whether the chunks that a part reads cut any of these indices."""
        cuts = cuts_of(part, self.chunks, self.scope.extents)
        return any(len(cuts[index]) > 2 for index in indices)

    def split_statistic(self, part: Reduction, context: Context) -> Expression:
        """Splits a `mean` as a sum and a division, or else any other statistic."""
        part = replace(part, body=self.split_part(part.body, context))
        if part.ufunc in (*SORTS, "median"):
            return self.split_sort(part)
        if not self.crosses_regions(part, part.indices):
            return part
        if part.ufunc not in ("mean", "logsumexp"):
            return self.split_argmax(part)
        dtype = self.scope.describe(part).dtype
        working = np.promote_types(dtype, np.float32).type.__name__
        if part.ufunc == "logsumexp":
            if dtype.kind == "c":
                raise ExpressionError("a complex `logsumexp` cannot be split over chunks; rechunk")
            folded = Reduction("logaddexp", part.indices, call(working, part.body))
            return call(dtype.type.__name__, self.split_part(folded, context))
        total = self.split_part(Reduction("add", part.indices, call(working, part.body)), context)
        count = Number(float(math.prod(self.scope.extents[index] for index in part.indices)))
        return call(dtype.type.__name__, operate("divide", total, count))

    def split_sort(self, part: Reduction) -> Expression:
        """Gives a sort a stage that has all its ranks in each chunk. Its fibers must be whole."""
        if self.crosses_regions(part, part.indices):
            raise ExpressionError(
                f"`{part.ufunc}` needs all of a fiber at once, so it cannot be split over chunks "
                "along that index; rechunk its operands, as in X.rechunk({axis: -1})"
            )
        if not (isinstance(part.rank, Subscript) and part.rank.terms):
            return part
        rank = self.scope.index(reach(part.rank, self.scope.extents)[1] + 1)
        whole = replace(part, rank=bare([rank])[0])
        indices, info = free_indices(whole), self.scope.describe(whole)
        name = self.add_stage(indices, whole, layout_of("dense", len(indices)), info)
        return access(name, [*bare(indices[:-1]), part.rank])

    def split_argmax(self, part: Reduction) -> Expression:
        """Finds each region's extreme and its place, and takes the place from the winning one."""
        (index,), free = part.indices, free_indices(part)
        cuts = cuts_of(part, self.chunks, self.scope.extents)[index]
        winner, other = (self.scope.index(len(cuts) - 1) for _ in range(2))
        extreme = Reduction("maximum" if part.ufunc == "argmax" else "minimum", (index,), part.body)
        origin = Reduction("minimum", (index,), IndexValue(index))

        def by_region(body: Expression, region: str) -> Access:
            indices, info = (*free, region), self.scope.describe(body)
            name = self.add_stage(indices, body, layout_of("dense", len(indices)), info, index)
            self.chunks[name] = [*self.chunks[name][:-1], (0, len(cuts) - 1)]
            return access(name, bare(indices))

        best = Reduction(part.ufunc, (winner,), by_region(extreme, winner))
        places = by_region(operate("add", part, origin), other)
        chosen = call("where", operate("equal", IndexValue(other), best), places, Number(0))
        return Reduction("add", (other,), chosen)

    def split_selection(self, part: Selection) -> Expression:
        """Splits a `topk`: one stage keeps the best of each region, and one the best of those."""
        body, index = self.split_part(part.body, Context(True, ())), part.index
        is_bool = self.scope.describe(body).dtype == bool  # a stage would drop the false ones
        body = call("uint8", body) if is_bool else body
        indices = (*[other for other in free_indices(body) if other != index], index)
        crosses = self.crosses_regions(body, [index])
        for _ in range(1 + crosses):
            kept = replace(part, body=body, at=bare([index])[0])
            info = self.scope.describe(kept, indices)
            name = self.add_stage(indices, kept, unpadded_layout(info.layout, len(indices)), info)
            self.chunks[name] = [*self.chunks[name][:-1], (0, self.scope.extents[index])]
            body = access(name, bare(indices))
        body = access(name, [*bare(indices[:-1]), part.at])
        return call("bool", body) if is_bool else body

    def context_of(self, parent: Operator | Call, n: int, context: Context) -> Context:
        """Works out what the whole expression does with the argument `n` of `parent`."""
        name = parent.ufunc if isinstance(parent, Operator) else parent.function
        ufunc, (sees_absence, masks) = self.scope.ufunc(name), context
        if name == IS_PRESENT:
            sees_absence = True
        elif name == "where" and n:
            test = self.scope.describe(call("not_equal", parent.arguments[0], Number(0)))
            if test.fill is not None and bool(test.fill) == (n == 2):
                masks += test.masks
        elif ufunc in (np.add, np.subtract):
            fill = self.scope.describe(parent.arguments[n]).fill
            sees_absence |= fill is not None and bool(np.isinf(fill))
        elif isinstance(ufunc, np.ufunc) and (places := deciding_places(ufunc)):
            # As a float, since a Python integer may fit no dtype.
            other = self.scope.describe(operate("multiply", parent.arguments[1 - n], Number(1.0)))
            harmless = other.constant is not None and other.constant and np.isfinite(other.constant)
            sees_absence |= n in places and not harmless
            if 1 - n in places and other.fill == 0:
                masks += other.masks
        return Context(sees_absence, masks)

    def mask_body(self, part: Reduction, masks: Sequence[Access]) -> Reduction:
        """Moves masks inside a reduction, so that its stage computes only what they let through.

        M[i,j] * sum(k, U[i,k] * V[j,k])  ->  M[i,j] * sum(k, where(stored(M[i,j]), ..., 0))
        """
        free = set(free_indices(part))
        for mask in dict.fromkeys(masks):
            if len(free) > 1 and free >= set(free_indices(mask)):
                body = self.scope.describe(part.body)
                neutral = body.dtype.type(self.scope.ufunc(part.ufunc) is np.multiply)
                rest = access(self.scope.scalar(neutral if body.fill is None else body.fill))
                part = replace(part, body=call("where", call("stored", mask), part.body, rest))
        return part

    def extract_reduction(self, part: Reduction, sees_absence: bool, is_root: bool) -> Expression:
        """Replaces a reduction by reads of stages, in a form that merging does not change.

        The whole expression's root is left as it is, since it becomes the last stage anyway.
        """
        ufunc, dtype = self.scope.ufunc(part.ufunc), self.scope.describe(part).dtype
        if dtype == np.float16 and ufunc in (np.add, np.multiply):  # round once, not in each region
            wide = replace(part, body=call("float32", part.body))
            return call("float16", self.extract_reduction(wide, sees_absence, False))
        if ufunc is np.multiply and self.scope.describe(part.body).fill == 0:
            # An absent factor gives 0 even against inf, which a region's own 0 would not.
            present = call("isnan", operate("multiply", part.body, access("nan")))
            count = self.read_as_stage(Reduction("add", part.indices, present), sees_absence)
            lanes = Number(math.prod(self.scope.extents[index] for index in part.indices))
            zero = call(dtype.type.__name__, call("imag", count))
            return call(
                "where", operate("equal", count, lanes), self.read_as_stage(part, False), zero
            )
        if is_root:
            return part
        if dtype.kind == "b" and sees_absence and ufunc in ON_UINT8:  # bools would be pruned
            body = call("uint8", call("bool", part.body))
            return call(
                "bool", self.read_as_stage(Reduction(ON_UINT8[ufunc], part.indices, body), True)
            )
        return self.read_as_stage(part, sees_absence)

    def read_as_stage(self, part: Reduction, sees_absence: bool) -> Access:
        """Makes a reduction a stage, and gives the access that reads its result."""
        free = free_indices(part)
        # A scalar could not be absent, and would become part of its reader's fill.
        indices = free or (self.scope.index(1),)
        info = self.scope.describe(part, indices)
        layout, cuts = info.layout, cuts_of(part, self.chunks, self.scope.extents)
        volume = math.prod(max(b - a for a, b in itertools.pairwise(cuts[k])) for k in indices)
        if info.fill is not None and (sees_absence or volume > LARGEST_DENSE_CHUNK):
            layout = unpadded_layout(layout, len(indices))
        return access(self.add_stage(indices, part, layout, info), bare(free) or [Subscript(())])

    def add_stage(
        self,
        indices: tuple[str, ...],
        body: Expression,
        layout: Layout,
        info: ResultInfo,
        by_region: str | None = None,
    ) -> str:
        """Cuts an assignment into regions and lists it as a stage. Gives its result's name."""
        extents = {index: self.scope.extents[index] for index in (*indices, *reduced_indices(body))}
        cuts = cuts_of(body, self.chunks, extents)
        if by_region:
            cuts[indices[-1]] = tuple(range(len(cuts[by_region])))
        for level in layout:
            index = indices[level.dimension]
            cuts[index] = align_cuts(cuts[index], level.mod or 1)
        fill = info.stored_fill if is_sparse(layout) else info.dtype.type(0)
        name = self.scope.temporary(layout, info.dtype, fill)
        self.chunks[name] = [cuts[index] for index in indices]
        self.stages.append(Stage(name, indices, body, cuts, layout, info.dtype, fill, by_region))
        return name
