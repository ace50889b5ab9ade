"""What a call knows of each operand, and the keys by which its programs are found again."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from coiterate._runtime.base.operand import Operand
from coiterate.engine.skew import skew_of
from coiterate.interop.adopt import adopt, library_of
from coiterate.interop.scipy import Diagonals, diagonals_of
from coiterate.planner.algebra.tensor_info import AxisKind, Hints, Kind, spread_hints
from coiterate.planner.algebra.typecheck import ScalarKind
from coiterate.planner.errors import FormatError, ShapeError
from coiterate.planner.formats.layouts import dense_levels, is_array, level_sizes
from coiterate.planner.formats.levels import Axis, Layout
from coiterate.planner.formats.names import Format, layout_of
from coiterate.planner.program.constants import literal, zero_of
from coiterate.planner.program.sizes import Symbol
from coiterate.storage.data import Array, Storage
from coiterate.storage.ownership import Ownership
from coiterate.storage.tensor_data import TensorData
from coiterate.storage.view_axes import padded, whole_axes

PYTHON_NUMBERS = (bool, int, float, complex)
STAND_IN_SIZE, STAND_IN_ENTRIES = 4096, 65536


class Description:
    """All of a tensor but its buffers.

    Its `outline` is any object that stands for `kind`, `hints` and `wide`, and is quicker to
    compare than they are. Tensors with one outline differ only in their `numbers`.
    """

    __slots__ = (
        "axes",
        "hints",
        "key",
        "kind",
        "numbers",
        "outline",
        "shape",
        "stored",
        "strides",
        "wide",
    )

    def __init__(
        self,
        kind: Kind,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None,
        axes: tuple[Axis, ...] | None,
        hints: Hints,
        wide: bool = False,
        outline: object = None,
    ) -> None:
        self.kind, self.stored, self.strides, self.axes = kind, shape, strides, axes
        self.hints, self.wide = hints, wide  # whether it stores 64-bit coordinates
        self.shape = shape if axes is None else tuple(a.size for a in axes if not a.dropped)
        self.numbers = (*shape, *(strides or ()))
        if axes:
            self.numbers = sum(axes, self.numbers)
        self.outline = outline or object()
        self.key = self.outline, self.numbers

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Description) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def symbols(self, name: str) -> list[Symbol]:
        """Names each of its `numbers`, for an operand of this name."""
        dimensions = range(len(self.stored))
        meanings = ("size", "stride") if self.strides else ("size",)
        found = [(meaning, name, n) for meaning in meanings for n in dimensions]
        return found + [(field, name, n) for n in dimensions if self.axes for field in Axis._fields]

    def assumed_strides(self, name: str) -> dict[Symbol, int]:
        """Gives the strides of a stand-in for an array, which is taken to have no gaps."""
        found, step = {}, 1
        if self.strides is None and is_array(self.kind.layout):
            for level in reversed(self.kind.layout):
                found["stride", name, level.dimension] = step
                step *= self.stored[level.dimension]
        return found


class BoundOperand(NamedTuple):
    description: Description
    buffers: Operand | Array  # for the runtime
    storage: Storage | None
    ownership: Ownership | None = None  # of a tensor's pattern


class Number(NamedTuple):
    kind: ScalarKind
    value: Any


def rough(count: float) -> int:
    """Programs are chosen for rounded sizes, so that the choice is the same in every process."""
    return int(count) if count <= 4 else 1 << round(math.log2(count))


def bound_as_it_is(operand: Any, weighs_skew: bool) -> BoundOperand | None:
    """Binds a plain array, or a tensor that has been bound before; gives None for any other."""
    if type(operand) is np.ndarray:
        description = _of_array(operand.dtype, operand.shape, operand.strides)
        if description and operand.flags.aligned:
            # This skips the named tuple's constructor, which is slow beside a small call.
            return tuple.__new__(BoundOperand, (description, operand, None, None))
    elif isinstance(operand, TensorData) and operand._bound:
        bound: BoundOperand | None = operand._bound[weighs_skew]
        if bound and bound.storage is operand._storage:
            return bound
    return None


def bind(name: str, operand: Any, weighs_skew: bool) -> BoundOperand | Number:
    """Describes an operand of any kind, and validates it unless it is a tensor already."""
    if bound := bound_as_it_is(operand, weighs_skew):
        return bound
    kind = type(operand)
    if kind in PYTHON_NUMBERS or (
        isinstance(operand, np.number | np.bool_) and operand.dtype.kind != "m"
    ):
        return Number(ScalarKind(kind), operand)
    if isinstance(operand, TensorData):
        tensor = operand
    elif diagonals := is_dia(operand) and diagonals_of(operand):
        return _of_diagonals(diagonals)
    else:
        tensor = as_tensor(name, operand)
    if tensor._bound is None:
        if not tensor._storage.shape:
            value = tensor._storage.values[()]
            return Number(ScalarKind(type(value)), value)
        tensor._bound = [None, None]  # without skew and with
    bound = tensor._bound[weighs_skew] = _of_tensor(tensor, weighs_skew)
    return bound


def is_dia(operand: object) -> bool:
    """Tells whether an operand is a SciPy matrix in the format DIA."""
    return _is_dia_class(type(operand))  # type: ignore[arg-type]


@lru_cache(maxsize=256)
def _is_dia_class(kind: type) -> bool:
    return library_of(kind) == "scipy" and any(b.__name__.startswith("dia_") for b in kind.__mro__)


def _of_diagonals(storage: Diagonals) -> BoundOperand:
    dtype, shape = storage.values.dtype, storage.shape
    hints = Hints(tuple(map(rough, shape)), (rough(shape[0]), rough(storage.values.size)), (0, 0))
    kind = Kind(storage.layout, dtype, zero_of(dtype), True, None, by_diagonals=True)
    description = _described(kind, shape, None, None, hints, wide=False)
    return BoundOperand(description, buffers_of(storage), storage)


def as_tensor(name: str, operand: Any) -> TensorData:
    """Validates an operand. An error says which one it is."""
    if isinstance(operand, str | Format):
        raise TypeError(f"operand {name} is given a format, which only co.plan takes in its place")
    try:
        return adopt(operand)
    except (FormatError, ShapeError, TypeError) as error:
        raise type(error)(f"operand {name}: {error}") from None


def buffers_of(storage: Storage | Array) -> Operand | Array:
    """Gives a tensor as the runtime reads it."""
    if not isinstance(storage, Storage):
        return storage
    return storage.values if is_array(storage.layout) else Operand(storage.levels, storage.values)


@lru_cache(maxsize=256)  # a miss costs little, and gives an equal description
def _of_array(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> Description | None:
    """Describes an array, or gives None if the runtime cannot read it as it is."""
    if (like := _of_rough_array(dtype, tuple(map(rough, shape)), strides)) is None:
        return None
    return Description(like.kind, shape, like.strides, None, like.hints, False, like.outline)


@lru_cache(maxsize=1024)
def _of_rough_array(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]
) -> Description | None:
    """Does as `_of_array` for a rough shape, which arrays with a few more rows have too."""
    size = dtype.itemsize
    if not (shape and dtype.kind in "biufc" and dtype.isnative) or any(s % size for s in strides):
        return None
    steps = tuple(stride // size for stride in strides)
    kind = Kind(_array_layout(steps), dtype, zero_of(dtype), True, None)
    return _described(kind, shape, steps, None, None, wide=False)


def _array_layout(steps: tuple[int, ...]) -> Layout:
    order = sorted(range(len(steps)), key=lambda n: -abs(steps[n]))
    return dense_levels(order)


def _of_tensor(tensor: TensorData, weighs_skew: bool) -> BoundOperand:
    storage, steps = tensor._storage, None
    layout, values = storage.layout, storage.values
    hints = None
    if is_array(layout):
        steps = tuple(stride // values.itemsize for stride in values.strides)
        layout = _array_layout(steps)
    else:
        hints = _hints_of(storage, tensor._axes, weighs_skew)
    views = tuple(map(_axis_kind, tensor._axes, storage.shape)) if tensor._axes else None
    kind = Kind(layout, values.dtype, literal(tensor._fill), storage.canonical, views)
    wide = any(column is not None and column.itemsize == 8 for _, column in storage.levels)
    description = _described(kind, storage.shape, steps, tensor._axes, hints, wide)
    return BoundOperand(description, buffers_of(storage), storage, tensor._ownership)


def bind_like(tensor: TensorData, model: TensorData) -> None:
    """Describes a sparse tensor by another with its pattern, which spares sampling that again."""
    storage, fill, ownership = tensor._unchecked, tensor._fill, tensor._ownership
    buffers, tensor._bound = buffers_of(storage), []
    for weighs_skew in (False, True):
        like = bind("", model, weighs_skew)[0]
        assert isinstance(like, Description)
        if fill is not model._fill:
            kind = Kind(storage.layout, fill.dtype, literal(fill), storage.canonical, None)
            like = _described(kind, storage.shape, None, None, like.hints, like.wide)
        tensor._bound.append(BoundOperand(like, buffers, storage, ownership))


def _hints_of(storage: Storage, axes: tuple[Axis, ...] | None, weighs_skew: bool) -> Hints:
    """Gives the rough sizes of a sparse tensor, and how uneven it is if that may matter."""
    counts: list[int] = []
    count, sizes = 1, level_sizes(storage.layout, storage.shape)
    for level, size, (_, column) in zip(storage.layout, sizes, storage.levels, strict=True):
        count = count * size if column is None else len(column)
        if not level.unique:  # it has fewer distinct coordinates than positions
            count = min(count, size * (counts[-1] if counts else 1))
        counts.append(rough(count))
    skew = skew_of(storage) if weighs_skew else {}
    return Hints(
        shape=tuple(map(rough, storage.shape)),
        counts=tuple(counts),
        skew=tuple([rough(skew.get((n,), 0)) for n in range(len(storage.shape))]),
        n_shown=_count_shown(storage, axes) if weighs_skew else None,
        joint_skew=tuple([(key, rough(value)) for key, value in skew.items() if len(key) > 1]),
    )


def _count_shown(storage: Storage, axes: tuple[Axis, ...] | None) -> int | None:
    """Roughly counts what lies under a slice of a dense first level, as in `A[:100]` of CSR."""
    first, *below = storage.layout
    if not (axes and below and first.dense and below[0].contiguous) or first.blocked:
        return None
    start, step, length, *_ = axes[first.dimension]
    positions = storage.levels[1][0]
    if positions is None or not 0 < length < len(positions) - 1:
        return None
    low, high = sorted((start, start + step * (length - 1)))
    return rough((int(positions[high + 1]) - int(positions[low])) * length / (high + 1 - low))


def _described(
    kind: Kind,
    shape: tuple[int, ...],
    steps: tuple[int, ...] | None,
    axes: tuple[Axis, ...] | None,
    hints: Hints | None,
    wide: bool,
) -> Description:
    """Describes a tensor, with the outline that others like it have. An array needs no hints."""
    hints = hints or _array_hints(kind.layout, tuple(map(rough, shape)))
    return Description(kind, shape, steps, axes, hints, wide, _outline(kind, hints, wide))


@lru_cache(maxsize=1024)
def _array_hints(layout: Layout, shape: tuple[int, ...]) -> Hints:
    return spread_hints(layout, shape, math.inf)


@lru_cache(maxsize=4096)
def _outline(kind: Kind, hints: Hints, wide: bool) -> object:
    """Gives the same object for equal arguments."""
    return object()


def _axis_kind(axis: Axis, size: int) -> AxisKind:
    return AxisKind(axis[:3] != (0, 1, size), axis.size != axis.length, axis.dropped)


def stand_in(name: str, format: Format | str, ndim: int) -> BoundOperand | Number:
    """A float64 operand of middling size, with no buffers."""
    if not ndim and format in ("dense", Format("dense")):
        return Number(ScalarKind(np.float64), np.float64(1))
    try:
        layout = layout_of(format, ndim)
    except FormatError as error:
        raise FormatError(f"operand {name}: {error}") from None
    n_entries = STAND_IN_ENTRIES if ndim > 1 else STAND_IN_SIZE // 16
    return described_tensor(layout, (STAND_IN_SIZE,) * ndim, np.float64(0), n_entries)


def described_tensor(
    layout: Layout, shape: tuple[int, ...], fill: np.generic, n_entries: float
) -> BoundOperand:
    """Gives an operand that has no buffers, and whose entries are sorted and evenly spread."""
    hints = spread_hints(layout, tuple(map(rough, shape)), rough(n_entries))
    kind = Kind(layout, fill.dtype, literal(fill), True, None)
    return BoundOperand(Description(kind, shape, None, None, hints), np.empty(0), None)


def padded_like(operand: BoundOperand, widths: Sequence[tuple[int, int]]) -> BoundOperand:
    """Describes a padded view of an operand that has no buffers."""
    own = operand.description
    axes = tuple(padded(own.axes or whole_axes(own.stored), widths))
    kind = own.kind._replace(axes=tuple(map(_axis_kind, axes, own.stored)))
    view = Description(kind, own.stored, own.strides, axes, own.hints, own.wide)
    return operand._replace(description=view)


def with_assumed_strides(operand: BoundOperand | Number) -> BoundOperand | Number:
    """Describes a stand-in for an array just as a real one with no gaps is described."""
    if isinstance(operand, Number) or not (found := operand.description.assumed_strides("")):
        return operand
    own, strides = operand.description, tuple(found[symbol] for symbol in sorted(found))
    return operand._replace(
        description=Description(own.kind, own.stored, strides, own.axes, own.hints)
    )
