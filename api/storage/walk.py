"""Follows a storage's levels from the root to its values, a whole level at a time."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from coiterate._runtime.conversion.offsets import repeat, search_fibers
from coiterate.base.settings import check_bytes
from coiterate.planner.formats.layouts import is_array, level_sizes
from coiterate.planner.formats.levels import Level
from coiterate.storage.arrays import INT64, index_dtype, where_true
from coiterate.storage.data import Array, LevelBuffers, Storage

Slots: TypeAlias = range | Array
"""The positions of a level that are in use, in order; a range has step 1."""


def take(buffer: Array, slots: Slots) -> Array:
    if isinstance(slots, range):
        return buffer[slots.start : slots.stop]
    check_bytes(len(slots) * buffer.itemsize, "listing a tensor's entries")
    return buffer.take(slots)


def as_array(slots: Slots) -> Array:
    if isinstance(slots, range):
        return np.arange(slots.start, slots.stop, dtype=np.int64)
    return slots


def dense_children(parents: Slots, size: int, wanted: range) -> Slots:
    if not len(parents) or not wanted:
        return range(0)
    if (
        isinstance(parents, range)
        and wanted.step == 1
        and (len(wanted) == size or len(parents) == 1)
    ):
        return range(parents[0] * size + wanted[0], parents[-1] * size + wanted[-1] + 1)
    check_bytes(8 * len(parents) * len(wanted), "listing a dense level's positions")
    slots: Array = np.add.outer(as_array(parents) * size, _arange(wanted, np.dtype(np.int64)))
    return slots.ravel()


def fiber_bounds(level: Level, positions: Array | None, parents: Slots) -> tuple[Array, Array]:
    """Where each parent's fiber starts and ends, in a level that is not dense."""
    if positions is None:
        length = level.structure[0] if level.structure else 1
        lows = as_array(parents) * length
        return lows, lows + length
    if level.contiguous:
        return take(positions, parents), take(positions[1:], parents)
    lows, highs = take(positions[::2], parents), take(positions[1::2], parents)
    return np.ascontiguousarray(lows), np.ascontiguousarray(highs)


def join_fibers(lows: Array, highs: Array) -> tuple[Array, Slots]:
    """The fibers' offsets when laid end to end, and their positions."""
    offsets = np.zeros(len(lows) + 1, np.int64)
    np.cumsum(highs - lows, out=offsets[1:])
    if not offsets[-1]:
        return offsets, range(0)
    if np.array_equal(lows[1:], highs[:-1]):
        return offsets, range(lows[0], highs[-1])
    check_bytes(16 * int(offsets[-1]), "listing a level's positions")
    slots = repeat(lows - offsets[:-1], offsets)
    slots += np.arange(len(slots))
    return offsets, slots


def _sparse_children(level: Level, positions: Array | None, parents: Slots) -> tuple[Array, Slots]:
    if level.contiguous and positions is not None and isinstance(parents, range):
        offsets = positions[parents.start : parents.stop + 1]
        return offsets, range(offsets[0], offsets[-1]) if parents else range(0)
    return join_fibers(*fiber_bounds(level, positions, parents))


def count_entries(storage: Storage) -> int:
    if is_array(storage.layout) or not storage.values.size:
        return storage.values.size
    slots: Slots = range(1)
    sizes = level_sizes(storage.layout, storage.shape)
    for level, (positions, _), size in zip(storage.layout, storage.levels, sizes, strict=True):
        if level.dense or level.structure:
            length = level.structure[0] if level.structure else size
            slots = dense_children(slots, length, range(length))
        elif positions is not None:
            slots = _sparse_children(level, positions, slots)[1]
    return len(slots)


def trimmed(storage: Storage) -> Storage:
    """Without the tail that SciPy leaves in shared buffers when it drops entries in place."""
    if is_array(storage.layout):
        return storage
    levels: list[LevelBuffers] = []
    n_slots, loose = 1, False
    sizes = level_sizes(storage.layout, storage.shape)
    for level, (positions, coordinates), size in zip(
        storage.layout, storage.levels, sizes, strict=True
    ):
        loose |= level.loose
        if coordinates is None:
            n_slots *= size
        elif positions is None or loose:
            n_slots = len(coordinates)
        else:
            n_slots = int(positions[-1])
            coordinates = coordinates[:n_slots]
        levels.append((positions, coordinates))
    if n_slots == len(storage.values):
        return storage
    values = storage.values[:n_slots]
    return Storage(storage.layout, storage.shape, tuple(levels), values, storage.canonical)


def walk(storage: Storage, wanted: Sequence[range] | None = None) -> tuple[list[Array], Array]:
    """The entries in stored order: a column of coordinates for each level, and the values.

    Only coordinates in a level's `wanted` range, which rises, are followed. The arrays may be
    the storage's own.
    """
    layout, values = storage.layout, storage.values
    sizes = level_sizes(layout, storage.shape)
    wanted = wanted or [range(size) for size in sizes]
    if not values.size or not all(wanted):
        return [np.empty(0, index_dtype(size)) for size in sizes], np.empty(0, values.dtype)
    columns: list[Array] = []
    slots: Slots = range(1)
    for level, (positions, coordinates), size, want in zip(
        layout, storage.levels, sizes, wanted, strict=True
    ):
        if coordinates is None:
            n_parents, dtype = len(slots), index_dtype(size)
            _check_columns(n_parents * len(want), columns, dtype.itemsize)
            slots = dense_children(slots, size, want)
            columns = [np.repeat(column, len(want)) for column in columns]
            columns.append(np.tile(_arange(want if n_parents else range(0), dtype), n_parents))
            continue
        narrowed = len(want) < size
        if not level.singleton:
            if narrowed and storage.canonical:
                check_bytes(32 * len(slots), "searching a level's fibers")
                lows, highs = fiber_bounds(level, positions, slots)
                lows = search_fibers(coordinates, lows, highs, want[0])
                highs = search_fibers(coordinates, lows, highs, want[-1] + 1)
                offsets, slots = join_fibers(lows, highs)
                narrowed = want.step > 1
            else:
                offsets, slots = _sparse_children(level, positions, slots)
            _check_columns(len(slots), columns, 0)
            columns = [repeat(column, offsets) for column in columns]
        columns.append(take(coordinates, slots))
        if narrowed or (len(want) < size and not _spans(want, columns[-1])):
            kept = where_true(within(columns[-1], want), INT64)
            columns = [take(column, kept) for column in columns]
            if isinstance(slots, range):
                slots = np.add(kept, slots.start, out=kept)
            else:
                slots = take(slots, kept)
    if is_array(layout):
        ordered = values.transpose([level.dimension for level in layout])
        return columns, np.ravel(ordered[tuple(slice(w.start, w.stop, w.step) for w in wanted)])
    return columns, take(values, slots)


def within(column: Array, wanted: range) -> Array:
    """Marks the coordinates that are in a rising range."""
    check_bytes(len(column) * (3 if wanted.step == 1 else 17), "finding a view's entries")
    inside: Array = (column >= wanted[0]) & (column <= wanted[-1])
    if wanted.step > 1:
        inside &= (column - np.int64(wanted[0])) % wanted.step == 0
    return inside


def _spans(wanted: range, column: Array) -> bool:
    """A search may miss, if SciPy has rearranged shared buffers since they were seen in order."""
    return not len(column) or bool(wanted[0] <= column.min() and column.max() <= wanted[-1])


def _arange(wanted: range, dtype: np.dtype[np.generic]) -> Array:
    steps: Array = np.arange(len(wanted), dtype=dtype)  # arange's own length is a rounded float
    return steps if wanted == range(len(wanted)) else steps * wanted.step + wanted.start


def _check_columns(n_entries: int, columns: list[Array], extra: int) -> None:
    width = sum(column.itemsize for column in columns) + extra
    check_bytes(n_entries * width, "listing a tensor's coordinates")
