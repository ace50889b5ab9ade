"""Allocates the results of a call's steps, within what `max_bytes` leaves."""

import math

import numpy as np

from coiterate._runtime.base.memory import Control
from coiterate._runtime.sinks.assembly import Assembly
from coiterate.base.memo import Memo
from coiterate.engine.recipe import Prepared
from coiterate.planner.program.loops import Sink
from coiterate.planner.program.steps import Run
from coiterate.storage.assemble import storage_of
from coiterate.storage.data import Array, Storage
from coiterate.storage.parallel_passes import run_stretches

LEAST_POSITION_BYTES = 4
MOST_EXPECTED_ENTRIES = 1 << 31

# A step's last result is a better guess than the plan's, and a good one reuses the same pages.
_ROOM_LAST_TIME: Memo[Sink, float] = Memo(1024)


class Allowance:
    """The bytes that one call may still allocate."""

    __slots__ = ("bytes_left",)

    def __init__(self, max_bytes: int) -> None:
        self.bytes_left = max_bytes

    def charge(self, storage: Storage) -> None:
        """Counts a tensor that has been made."""
        self.bytes_left = max(self.bytes_left - n_bytes_of(storage), 0)


def n_bytes_of(storage: Storage) -> int:
    """Gives the size of a tensor's buffers."""
    arrays = [array for pair in storage.levels for array in pair if array is not None]
    return storage.values.nbytes + sum(array.nbytes for array in arrays)


def new_array(prepared: Prepared, step: Run, shape: tuple[int, ...], allowance: Allowance) -> Array:
    """Allocates a dense result that holds the step's initial value, if it has one."""
    n_bytes = math.prod(shape) * step.dtype.itemsize
    if n_bytes > allowance.bytes_left:
        raise MemoryError(
            f"{prepared.program.labels[step.target]}, a dense array of shape {shape}, "
            f"needs {n_bytes:,} bytes, and max_bytes leaves {allowance.bytes_left:,}; give the "
            "result a sparse format, or raise the limit with co.config(max_bytes=...)"
        )
    allowance.bytes_left -= n_bytes
    if step.initial is None:
        return np.empty(shape, step.dtype)
    initial = prepared.constants[step.initial]
    if any(initial):
        return np.full(shape, np.frombuffer(initial, step.dtype)[0])
    return np.zeros(shape, step.dtype)


def new_marks(array: Array, private: Array | None, allowance: Allowance) -> Array:
    """Allocates a row of marks for a vector, and one for each of its private copies."""
    allowance.bytes_left = max(allowance.bytes_left - array.size, 0)
    return np.zeros((1 if private is None else 1 + len(private), array.size), np.int8)


def fold_private(ufunc: np.ufunc, array: Array, private: Array) -> None:
    """Folds the later tasks' own results into the first one's, in order."""

    def fold(stretch: slice) -> None:
        with np.errstate(all="ignore"):
            for row in rows[:, stretch]:
                ufunc(items[stretch], row, out=items[stretch])

    items, rows = array.reshape(-1), private.reshape(len(private), -1)
    if array.size > 1:
        run_stretches(array.size, fold)
    else:  # a total has many tasks, whose results NumPy adds pairwise
        with np.errstate(all="ignore"):
            ufunc(items, ufunc.reduce(rows, dtype=array.dtype), out=items)


class SparseResult:
    """The shape of a step's sparse result: dense levels, compressed ones, and at most one dense."""

    def __init__(self, prepared: Prepared, step: Run, allowance: Allowance) -> None:
        self.step = step
        self.shape = shape = tuple([prepared.sizes[slot] for slot in step.shape])
        self.prefix = [shape[level.dimension] for level in step.layout[:-1] if level.dense]
        self.widths = [shape[level.dimension] for level in step.layout[-1:] if level.dense]
        n_positions = max(math.prod(self.prefix), math.prod(self.widths))
        if n_positions * LEAST_POSITION_BYTES > allowance.bytes_left:
            raise MemoryError(
                f"the dense levels of {prepared.program.labels[step.target]} have {n_positions:,} "
                f"positions, and max_bytes leaves {allowance.bytes_left:,} bytes; compress them, "
                "as 'dcsr' does, or raise the limit with co.config(max_bytes=...)"
            )

    def assembly(self, control: Control, wide: bool, narrow_limit: int, threaded: bool) -> Assembly:
        """Allocates the buffers that the step's tasks fill, at a guess of their size."""
        n_prefix, width = math.prod(self.prefix), math.prod(self.widths)
        n_compressed = len(self.shape) - len(self.prefix) - len(self.widths)
        n_entries = _ROOM_LAST_TIME.get(self.step.sink, 2 * self.step.n_entries)
        n_entries = min(n_entries, math.prod(self.shape), MOST_EXPECTED_ENTRIES)
        expected, dtype = int(n_entries) // max(width, 1), self.step.dtype
        return Assembly(
            control, n_prefix, n_compressed, dtype, wide, narrow_limit, expected, threaded, width
        )

    def storage(self, assembly: Assembly) -> Storage:
        """Takes the buffers of a finished assembly."""
        compressed, values = assembly.finish()
        _ROOM_LAST_TIME.remember(self.step.sink, 1.25 * len(values))
        dense = [(None, None)]
        levels = [*dense * len(self.prefix), *compressed, *dense * len(self.widths)]
        return storage_of(self.step.layout, self.shape, levels, values)
