"""Checks users' buffers before the runtime reads them, and names what is wrong."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np

from coiterate._runtime.conversion.check_level import scan_level
from coiterate.planner.errors import FormatError
from coiterate.planner.formats.layouts import is_array, key_length, level_groups, level_sizes
from coiterate.planner.formats.levels import Layout, Level
from coiterate.planner.formats.names import format_of
from coiterate.storage.arrays import dense_values, flat_values, index_buffer
from coiterate.storage.data import Array, LevelBuffers, Storage
from coiterate.storage.parallel_passes import run_stretches
from coiterate.storage.walk import Slots, as_array, dense_children, fiber_bounds, join_fibers, take


def validated(layout: Layout, shape: tuple[int, ...], levels: Any, values: Any) -> Storage:
    """A Storage that shares each buffer that the runtime can read as it is."""
    sizes = level_sizes(layout, shape)
    buffers = _level_buffers(layout, levels)
    if is_array(layout):
        return Storage(layout, shape, buffers, _array_values(layout, shape, values), True)
    values = flat_values(values)
    checker = _Checker(layout, sizes, buffers)
    for group in level_groups(layout):
        checker.check_group(group)
    if len(values) != checker.n_slots:
        raise FormatError(
            f"the levels have {checker.n_slots} positions, but there are {len(values)} values"
        )
    return Storage(layout, shape, buffers, values, checker.canonical)


def _name(layout: Layout, depth: int) -> str:
    return f"level {depth} ({layout[depth].type}, dimension {layout[depth].dimension})"


def _level_buffers(layout: Layout, levels: Any) -> tuple[LevelBuffers, ...]:
    if not isinstance(levels, Sequence) or len(levels) != len(layout):
        raise FormatError(
            f"format '{format_of(layout)}' needs a list of {len(layout)} "
            "(positions, coordinates) pairs, one a level"
        )
    buffers = []
    for depth, (level, pair) in enumerate(zip(layout, levels, strict=True)):
        name = _name(layout, depth)
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise FormatError(f"{name}: expected a (positions, coordinates) pair")
        positions = _buffer(pair[0], level.n_positions > 0, f"{name}: positions")
        buffers.append((positions, _buffer(pair[1], not level.dense, f"{name}: coordinates")))
    return tuple(buffers)


def _buffer(given: Any, needed: bool, name: str) -> Array | None:
    if (given is not None) != needed:
        raise FormatError(f"{name} {'are missing' if needed else 'must be None'}")
    return index_buffer(given, name) if needed else None


def _array_values(layout: Layout, shape: tuple[int, ...], values: Any) -> Array:
    array = dense_values(values)
    if array.shape == shape:
        return array
    order = [level.dimension for level in layout]
    if array.ndim == 1:
        try:
            return array.reshape([shape[n] for n in order]).transpose(np.argsort(order).tolist())
        except ValueError:
            pass
    raise FormatError(f"values of shape {array.shape} do not fill the dense shape {shape}")


class _Checker:
    """Descends through the levels, reading only the slots that are in use."""

    def __init__(self, layout: Layout, sizes: list[int], buffers: Sequence[LevelBuffers]) -> None:
        self.layout, self.sizes, self.buffers = layout, sizes, buffers
        self.n_slots = 1
        self.used: Slots | None = None  # None is every slot: there is no loose level above
        self.canonical = True

    def fail(self, depth: int, cause: str) -> NoReturn:
        raise FormatError(f"{_name(self.layout, depth)}: {cause}")

    def check_group(self, group: range) -> None:
        top = group.start
        level, (positions, coordinates) = self.layout[top], self.buffers[top]
        if coordinates is None:
            self.descend_dense(top)
            return
        self.check_lengths(group, level, positions, len(coordinates))
        columns = [column for _, column in self.buffers[top : group.stop] if column is not None]
        if level.contiguous and positions is not None and self.used is None:
            offsets = positions
        else:
            parents = range(self.n_slots) if self.used is None else self.used
            lows, highs = fiber_bounds(level, positions, parents)
            if positions is not None:
                self.check_bounds(top, parents, lows, highs, len(coordinates))
            offsets, used = join_fibers(lows, highs)
            columns = [take(column, used) for column in columns]
            if positions is not None or self.used is not None:
                self.used = used
        if len({column.itemsize for column in columns}) > 1:
            columns = [column.astype(np.int64, copy=False) for column in columns]
        sizes = tuple(self.sizes[top : group.stop])
        n_keys = key_length(self.layout[top : group.stop])
        order = scan_level(offsets, len(offsets) - 1, tuple(columns), sizes, n_keys, run_stretches)
        if order < 0:
            self.explain(group, offsets, columns)
        self.canonical &= bool(order)
        self.n_slots = len(coordinates)

    def descend_dense(self, depth: int) -> None:
        size = self.sizes[depth]
        self.n_slots *= size
        if self.used is None:
            return
        run = takewhile(lambda below: self.layout[below].dense, range(depth, len(self.layout)))
        if any(self.sizes[below] == 0 for below in run):
            self.used = range(0)
        elif self.n_slots > 2**62:
            self.fail(depth, f"no buffer can hold its {self.n_slots} positions")
        else:
            self.used = dense_children(self.used, size, range(size))

    def check_lengths(self, group: range, level: Level, positions: Array | None, n: int) -> None:
        top, n_parents = group.start, self.n_slots
        if positions is None:
            needed = n_parents * (level.structure[0] if level.structure else 1)
            if n != needed:
                self.fail(top, f"{n_parents} fibers need {needed} coordinates, not {n}")
        else:
            needed = n_parents + 1 if level.contiguous else 2 * n_parents
            if len(positions) != needed:
                self.fail(top, f"{n_parents} fibers need {needed} positions, not {len(positions)}")
        for depth in group[1:]:
            column = self.buffers[depth][1]
            if column is not None and len(column) != n:
                self.fail(depth, f"it has {len(column)} coordinates, but the level above has {n}")

    def check_bounds(self, depth: int, parents: Slots, lows: Array, highs: Array, n: int) -> None:
        if (bad := (lows < 0) | (lows > highs) | (highs > n)).any():
            at = int(bad.argmax())
            self.fail(
                depth,
                f"fiber {parents[at]} runs from position {lows[at]} to {highs[at]}, "
                f"which is not a range within the {n} coordinates",
            )
        if (lows[1:] >= highs[:-1]).all():
            return
        filled = np.flatnonzero(lows < highs)
        filled = filled[np.argsort(lows[filled], kind="stable")]
        if (bad := lows[filled[1:]] < highs[filled[:-1]]).any():
            first, second = filled[bad.argmax() :][:2]
            self.fail(
                depth,
                f"fibers {parents[first]} and {parents[second]} overlap at position {lows[second]}",
            )

    def explain(self, group: range, offsets: Array, columns: list[Array]) -> NoReturn:
        top, n = group.start, len(columns[0])
        if offsets[0] != 0:
            self.fail(top, f"positions must start at 0, not {offsets[0]}")
        if (bad := offsets[1:] < offsets[:-1]).any():
            at = int(bad.argmax())
            self.fail(top, f"positions fall from {offsets[at]} to {offsets[at + 1]} at fiber {at}")
        if offsets[-1] != n:
            self.fail(top, f"positions end at {offsets[-1]}, but there are {n} coordinates")
        for depth, column in zip(group, columns, strict=True):
            if (bad := (column < 0) | (column >= self.sizes[depth])).any():
                at = int(bad.argmax())
                position = at if self.used is None else as_array(self.used)[at]
                self.fail(
                    depth,
                    f"coordinate {column[at]} at position {position} is out of range "
                    f"for size {self.sizes[depth]}",
                )
        self.fail(top, "its buffers changed while they were being checked")
