"""What a tensor is made of: validated buffers, a fill, and perhaps a view of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import check_bytes
from coiterate.planner.errors import ShapeError
from coiterate.planner.formats.layouts import is_array, relabel, view_layout
from coiterate.planner.formats.levels import Axis, Layout
from coiterate.planner.formats.names import Format, format_of, layout_of
from coiterate.storage.arrays import copy_of
from coiterate.storage.assemble import filled
from coiterate.storage.convert import convert, detached, from_entries
from coiterate.storage.cropping import outer_slice
from coiterate.storage.data import Array, Storage
from coiterate.storage.entries import Entries, entries_in_view, entries_of
from coiterate.storage.view_axes import indexed, normalised, padded, whole_axes
from coiterate.storage.walk import count_entries


class TensorData:
    """A tensor without its operations, as the rooms below the public `Tensor` take and give it.

    `Tensor` is a subclass, so it is passed down as it is, and only results need wrapping. The
    underscores hide members from users, not from the other rooms.
    """

    __slots__ = ("_axes", "_bound", "_fill", "_storage")

    _storage: Storage
    _fill: np.generic
    _axes: tuple[Axis, ...] | None  # one a stored dimension, or None if not sliced or padded
    _bound: Any  # the engine's cache

    @classmethod
    def _of(cls, storage: Storage, fill: np.generic, axes: tuple[Axis, ...] | None = None) -> Self:
        """Makes one unchecked: `fill` has the values' dtype, and `axes` are normalised."""
        made = object.__new__(cls)
        made._storage = storage
        made._fill = fill
        made._axes = axes
        made._bound = None
        return made

    @classmethod
    def _wrap(cls, result: Any) -> Any:
        """Gives a bare `TensorData` this class, and passes any other result through."""
        if type(result) is TensorData:
            return cls._of(result._storage, result._fill, result._axes)
        return tuple(map(cls._wrap, result)) if type(result) is tuple else result

    @property
    def shape(self) -> tuple[int, ...]:
        if self._axes is None:
            return self._storage.shape
        return tuple(axis.size for axis in self._axes if not axis.dropped)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored scalars, with zeros and any duplicates."""
        if self._axes is None:
            return count_entries(self._storage)
        if is_array(self._storage.layout):
            return math.prod(axis.length for axis in self._axes)
        return len(self._entries().values)

    @property
    def format(self) -> Format:
        """The storage format; for a sliced or padded view, the one that `copy` gives."""
        return format_of(self._layout())

    @property
    def fill_value(self) -> Any:
        """What the absent entries hold."""
        return self._fill

    def toarray(self) -> Array:
        """Makes a new dense array of the values."""
        storage, axes = self._storage, self._axes
        if axes is None or not is_array(storage.layout):
            return self._converted(layout_of("dense", self.ndim)).values
        sizes = tuple(axis.size for axis in axes)
        check_bytes(math.prod(sizes) * self.dtype.itemsize, f"a dense array of shape {self.shape}")
        array = filled(sizes, self._fill, self.dtype)
        shown = storage.values[tuple(slice(axis.start, None, axis.step) for axis in axes)]
        inner = tuple(slice(axis.before, axis.before + axis.length) for axis in axes)
        array[inner] = shown[tuple(slice(axis.length) for axis in axes)]
        return array.reshape(self.shape)

    def _transposed(self, order: Sequence[int]) -> Self:
        storage = self._storage
        stored = list(range(len(storage.shape)))
        visible = [n for n in stored if self._axes is None or not self._axes[n].dropped]
        for place, dimension in zip(visible, order, strict=True):
            stored[place] = visible[dimension]
        relabelled = Storage(
            relabel(storage.layout, stored),
            tuple(storage.shape[n] for n in stored),
            storage.levels,
            storage.values.transpose(stored) if is_array(storage.layout) else storage.values,
            storage.canonical,
        )
        view = None if self._axes is None else tuple(self._axes[n] for n in stored)
        return self._of(relabelled, self._fill, view)

    def _viewed(self, key: tuple[Any, ...]) -> Self:
        """Takes the view that integers, slices and an ellipsis select."""
        shape = self._storage.shape
        axes = indexed(self._axes or whole_axes(shape), key)
        return self._of(self._storage, self._fill, normalised(axes, shape))

    def _padded(self, widths: Any) -> Self:
        shape = self._storage.shape
        axes = padded(self._axes or whole_axes(shape), _width_pairs(widths, self.ndim))
        return self._of(self._storage, self._fill, normalised(axes, shape))

    def _layout(self) -> Layout:
        layout = self._storage.layout
        return layout if self._axes is None else view_layout(layout, self._axes)

    @within_max_bytes
    def _entries(self) -> Entries:
        if self._axes is None:
            return entries_of(self._storage)
        return entries_in_view(self._storage, self._axes)

    @within_max_bytes
    def _converted(self, layout: Layout) -> Storage:
        if self._axes is None:
            return convert(self._storage, layout, self._fill)
        if (stretch := outer_slice(self._storage, self._axes)) is not None:
            return convert(stretch, layout, self._fill)
        return detached(from_entries(self._entries(), layout, self._fill), self._storage)


data_of = TensorData._of


@within_max_bytes
def cast_storage(tensor: TensorData, dtype: np.dtype[Any]) -> Storage:
    """Copies the tensor in `dtype`. Duplicates add up first, in their own dtype."""
    storage = tensor._converted(tensor._layout())
    if dtype == tensor.dtype:
        return storage
    return replace(storage, values=copy_of(storage.values, dtype))


def cast_fill(fill: np.generic, dtype: np.dtype[Any]) -> np.generic:
    if dtype.kind in "iu" and not np.isfinite(fill):
        raise TypeError(f"dtype {dtype} cannot hold the fill value {fill}")
    cast: np.generic = fill.astype(dtype)
    return cast


def _width_pairs(widths: Any, ndim: int) -> list[tuple[int, int]]:
    try:
        # As objects, so that widths past 64 bits reach the size check intact.
        pairs = np.broadcast_to(np.array(widths, dtype=object), (ndim, 2)).tolist()
    except ValueError:
        raise ShapeError(
            f"widths must be one width, one (before, after) pair or {ndim} pairs, not {widths!r}"
        ) from None
    for width in (width for pair in pairs for width in pair):
        if isinstance(width, bool) or not isinstance(width, int | np.integer):
            raise TypeError(f"widths must be integers, not {type(width).__name__}")
        if width < 0:
            raise ShapeError(f"widths cannot be negative, as {width} is; slice to crop")
    return [(int(before), int(after)) for before, after in pairs]
