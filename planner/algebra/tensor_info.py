"""What the planner knows of the tensors that a step reads: operands, copies and temporaries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from coiterate.planner.formats.layouts import compressed_levels, is_array, level_groups
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.tilings import DIAGONALS, Tiling, rows_layout, tiling_of
from coiterate.planner.program.constants import Constant
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import ONE, ZERO, Size, symbol
from coiterate.planner.records import record


class AxisKind(NamedTuple):
    """What a view does to one dimension, without the numbers."""

    sliced: bool = False
    padded: bool = False
    dropped: bool = False


class Kind(NamedTuple):
    """All that decides whether a program can run on a tensor."""

    layout: Layout
    dtype: DType
    fill: Constant
    canonical: bool
    axes: tuple[AxisKind, ...] | None
    by_diagonals: bool = False  # its buffers are SciPy's DIA, and `layout` is what they count as


class Hints(NamedTuple):
    """Rough sizes, which decide only which program is best."""

    shape: tuple[int, ...]  # as stored
    counts: tuple[float, ...]  # of each level's positions
    skew: tuple[float, ...]  # by dimension: the entries that share a typical one's coordinate
    n_shown: float | None = None  # of the second level's positions, under a slice of the first
    joint_skew: tuple[tuple[tuple[int, ...], float], ...] = ()  # for several dimensions, unless 0

    def skew_along(self, dimensions: Sequence[int]) -> float:
        """Says how many entries share a typical one's coordinates in all of these dimensions."""
        if len(dimensions) == 1:
            return self.skew[dimensions[0]]
        return dict(self.joint_skew).get(tuple(sorted(dimensions)), 0)


class View(NamedTuple):
    """Shows the stored coordinate `start + step * c` at `before + c`, for `c < length`."""

    kind: AxisKind
    start: Size
    step: Size
    length: Size
    before: Size


@record
class TensorInfo:
    """One tensor's format and views, with symbols for its sizes and rough numbers as hints."""

    label: str
    layout: Layout
    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...] | None  # of an array, in items
    views: tuple[View, ...]
    hints: Hints
    origin: "str | TensorInfo | int"  # an operand's name, what is copied, or a temporary's number
    walkable: bool = True  # whether iterators can walk it as it is
    ordered: bool = True  # whether its fibers are sorted and free of duplicates
    tiling: Tiling | None = None  # how the values lie, if its last level is a tiled one
    tiled_layout: Layout | None = None  # the operand's own, which `layout` then shows as rows
    can_be_copied: bool = True  # not if its dimensions differ from those that a conversion knows

    @cached_property
    def n_carrying(self) -> int:
        """The number of levels down to the last sparse one; 0 for an array."""
        return max((n + 1 for n, level in enumerate(self.layout) if not level.dense), default=0)

    @cached_property
    def unique(self) -> tuple[bool, ...]:
        """Says for each level whether a walk takes every position as a lane of its own.

        In sorted storage, the last level of a group has no duplicates left to show. In unsorted
        storage, equal coordinates do not form runs.
        """
        if not self.ordered:
            return (True,) * len(self.layout)
        lasts = {group[-1] for group in level_groups(self.layout)}
        return tuple(level.unique or n in lasts for n, level in enumerate(self.layout))

    @property
    def n_entries(self) -> float:
        """The rough number of stored values."""
        return self.hints.counts[-1] if self.layout else 1

    def is_only_sparse_level(self, level: int) -> bool:
        """Tells whether a level is the last, with only dense ones above it, as in CSR."""
        return level == len(self.layout) - 1 and all(above.dense for above in self.layout[:-1])

    def fanout(self, level: int) -> float:
        """Estimates the mean length of a level's fibers."""
        counts = self.hints.counts
        return counts[level] / max(counts[level - 1], 1) if level else counts[0]


def plain_view(size: Size) -> View:
    """Gives the view that shows the whole of a dimension as it is stored."""
    return View(AxisKind(), ZERO, ONE, size, ZERO)


def operand_source(name: str, kind: Kind, hints: Hints) -> TensorInfo:
    """Describes an operand. One with blocks that iterators can walk is described as unblocked."""
    dimensions = range(len(hints.shape))
    shape = tuple(symbol("size", name, n) for n in dimensions)
    views = [plain_view(size) for size in shape]
    for n, axis in enumerate(kind.axes or ()):
        start, step, length, before = (
            symbol(field, name, n) for field in ("start", "step", "length", "before")
        )
        if axis.sliced:
            views[n] = View(axis, start, step, length, before if axis.padded else ZERO)
        else:
            views[n] = View(axis, ZERO, ONE, shape[n], before if axis.padded else ZERO)
    array = is_array(kind.layout)
    strides = tuple(symbol("stride", name, n) for n in dimensions) if array else None
    source = TensorInfo(name, kind.layout, kind.dtype, shape, strides, tuple(views), hints, name)
    source = replace(source, ordered=kind.canonical)
    if not (kind.by_diagonals or any(level.blocked or level.structure for level in kind.layout)):
        return source
    tiling = DIAGONALS if kind.by_diagonals else tiling_of(kind.layout)
    if tiling is None:
        return replace(source, walkable=False)
    layout = rows_layout(kind.layout)
    counts = *spread_hints(layout, hints.shape, math.inf).counts[:-1], source.n_entries
    rows = replace(source, layout=layout, hints=hints._replace(counts=counts))
    return replace(rows, tiling=tiling, tiled_layout=kind.layout)


def sparse_layout(dimensions: tuple[int, ...], first_size: float, n_entries: float) -> Layout:
    """Gives compressed levels, under a dense first one if that costs no more than the entries."""
    dense = len(dimensions) > 1 and first_size <= 4 * n_entries + 64
    return compressed_levels(dimensions, int(dense))


def spread_hints(layout: Layout, shape: tuple[int, ...], n_entries: float) -> Hints:
    """Gives the hints of a tensor whose entries are spread evenly over its shape."""
    counts, count = [], 1.0
    for level in layout:
        count *= shape[level.dimension]
        count = count if level.dense else min(count, n_entries)
        counts.append(count)
    return Hints(shape, tuple(counts), (0,) * len(shape))


def copy_of(source: TensorInfo, dimensions: tuple[int, ...], share: float = 1) -> TensorInfo:
    """Describes a sorted copy with its levels in the order of `dimensions`.

    `share` is how much of the tensor its view shows.
    """
    shape, n_entries = source.hints.shape, min(source.n_entries, math.prod(source.hints.shape))
    # A loop over a dense level visits its padding too, which may be of any width.
    first_size = math.inf if source.views[dimensions[0]].kind.padded else shape[dimensions[0]]
    layout = sparse_layout(dimensions, first_size, n_entries * share)
    hints = spread_hints(layout, shape, n_entries)
    hints = hints._replace(skew=source.hints.skew, joint_skew=source.hints.joint_skew)
    plain = replace(source, walkable=True, ordered=True, tiling=None, tiled_layout=None)
    return replace(plain, layout=layout, hints=hints, origin=source)
