"""Runs one step: allocates its result within `max_bytes`, and sets threads to fill it.

A runner works out all that follows from a step's sizes when it is made, since most calls repeat.
"""

import gc
import math
import sysconfig
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from coiterate._runtime.base.memory import Control
from coiterate._runtime.driver.coiterate import Tasks
from coiterate._runtime.driver.team import Team
from coiterate._runtime.kernels.ufuncs import count_range_watchers
from coiterate._runtime.registry import CLASSES
from coiterate._runtime.sinks.assembly import Assembly, NarrowOverflow
from coiterate.base.memo import Memo
from coiterate.base.progress import progress_bar
from coiterate.base.settings import DEFAULTS, Settings, override, thread_count
from coiterate.engine.task_cuts import ONE_TASK, Divider
from coiterate.planner.program.checks import IN_RANGE, Check, FailedCheck
from coiterate.planner.program.loops import Scatter, Sink
from coiterate.planner.program.steps import Run
from coiterate.storage.arrays import aligned_bytes, aligned_copy
from coiterate.storage.data import Array, Storage
from coiterate.storage.parallel_passes import run_stretches
from coiterate.storage.walk import trimmed

LONG_BLOCK = 8192  # lanes
LEAST_POSITION_BYTES = 4
MOST_EXPECTED_ENTRIES = 1 << 31
CACHE_LINE, HUGE_PAGE = 64, 1 << 21
LEAST_ALIGNED_BYTES = 1 << 16  # a smaller array stays in the nearest caches however it lies
ALIGNED_BYTE = 1.5  # nanoseconds of a step's work that make copying one more byte worthwhile
ALIGNED_SHARE = 16  # such a copy may take one part in this many of what `max_bytes` leaves

# A step's last result is a better guess than the plan's, and a good one reuses the same pages.
_ROOM_LAST_TIME: Memo[Sink, float] = Memo(1024)

_Result = TypeVar("_Result")


class CallState:
    """What the steps of one call share: its tensors by slot, its constants, and its memory."""

    __slots__ = ("buffers", "bytes_left", "constants", "refused_on_threads", "storages")

    def __init__(self, n_tensors: int, constants: list[bytes], max_bytes: int) -> None:
        self.buffers: list[Any] = [None] * n_tensors
        self.storages: list[Any] = [None] * n_tensors
        self.constants, self.bytes_left = constants, max_bytes
        self.refused_on_threads = False  # whether `max_bytes` stopped a step on several threads


@lru_cache(maxsize=1024)
def _team(sink: Sink, block: int, wide: bool) -> Team:
    """Gives the team that runs a sink, and keeps its nodes for operands of any shape."""
    return Team(CLASSES, sink, block, wide)


def _alone_if_refused(run: Callable[[], _Result], state: CallState) -> _Result:
    """Runs a step, and again on one thread if its threads together passed `max_bytes`.

    Each thread has its own workspace and pieces of the result, whose sizes only the run shows.
    """
    bytes_left = state.bytes_left
    try:
        return run()
    except MemoryError:
        if not state.refused_on_threads:
            raise
    # Outside the handler, the first attempt's buffers are freed. Free-threaded Python keeps those
    # that a helper made until that thread next runs Python code, or until a collection.
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        gc.collect()
    state.bytes_left, state.refused_on_threads = bytes_left, False
    with override(threads=1):
        return run()


class Runner:
    """A step with its sizes. `wide` says whether its coordinates need 64 bits."""

    def __init__(
        self,
        step: Run,
        label: str,
        sizes: tuple[int, ...],
        wide: bool,
        block: int,
        settings: Settings,
    ) -> None:
        self.step, self.label, self.sizes, self.wide = step, label, sizes, wide
        self.settings, self.divider = settings, Divider.of(step, sizes, settings)
        self.block = LONG_BLOCK if step.is_light and block == DEFAULTS.block else block
        self.team = _team(step.sink, self.block, wide)
        self.watches_range = not step.checks.isdisjoint(IN_RANGE)
        # The sizes of the result's levels.
        self.extents = tuple([sizes[step.shape[level.dimension]] for level in step.layout])

    def drive(
        self,
        team: Team,
        state: CallState,
        control: Control,
        target: object,
        tasks: Tasks,
        room: int,
    ) -> None:
        """Runs the tasks, with blocks and threads to suit the settings and `room` bytes."""
        n_threads = min(thread_count(), tasks.count) if tasks.count > 1 else 1
        buffers = state.buffers
        if self.step.row_operands and self.divider:
            buffers = self.with_aligned_rows(buffers, control)
        arguments = control, buffers, self.sizes, state.constants, target, tasks, n_threads, room
        if self.watches_range:
            control.watches_range = True
            count_range_watchers(1)
        try:
            if self.settings.progress:
                with progress_bar(control, tasks.count):
                    team.run(*arguments)
            else:
                team.run(*arguments)
        except MemoryError:
            state.refused_on_threads = control.refused and n_threads > 1
            raise
        finally:
            if self.watches_range:
                count_range_watchers(-1)
        if self.watches_range:
            for check, count in zip(IN_RANGE, (control.overflows, control.underflows), strict=True):
                if count and check in self.step.checks:
                    raise FailedCheck(check)

    def with_aligned_rows(self, buffers: list[Any], control: Control) -> list[Any]:
        """Copies each small array whose rows are read often, and straddle cache lines needlessly.

        NumPy aligns an array to only 16 bytes, so a row of two lines usually lies on three.
        """
        buffers = buffers.copy()
        for slot in self.step.row_operands:
            array = buffers[slot]
            if array.ndim < 2 or array.strides[-2] % CACHE_LINE or not array.flags.c_contiguous:
                continue
            pays = LEAST_ALIGNED_BYTES < array.nbytes < self.step.cost / ALIGNED_BYTE
            # Faulting small pages in could cost all that the copy gains.
            alignment = HUGE_PAGE if 2 * array.nbytes > HUGE_PAGE else CACHE_LINE
            n_bytes = aligned_bytes(array, alignment)
            fits = ALIGNED_SHARE * n_bytes < control.bytes_left
            if pays and fits and array.ctypes.data % CACHE_LINE:
                control.set_aside(n_bytes)
                buffers[slot] = aligned_copy(array, alignment)
        return buffers


class DenseRunner(Runner):
    """Runs a step whose result is an array."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        step = self.step
        self.n_items = math.prod(self.extents)
        self.n_bytes = self.n_items * step.dtype.itemsize
        self.marks = step.sink.marks if isinstance(step.sink, Scatter) else None
        order = [level.dimension for level in step.layout]
        self.axes = None if order == sorted(order) else [*map(order.index, sorted(order))]

    def run(self, state: CallState, into: Array | None, adds: bool) -> Array:
        """Gives the result: `into`, if there is one, and with `adds` on top of what that holds."""
        if self.divider is None or into is not None:  # what `into` held cannot be brought back
            return self.attempt(state, into, adds)
        return _alone_if_refused(lambda: self.attempt(state, None, adds), state)

    def rehearse(self, sink: Sink, state: CallState) -> None:
        """Runs a sink that writes nothing, over the same loops as the step's own."""
        tasks = ONE_TASK
        if self.divider and not self.divider.division.folding:
            tasks = self.divider.tasks(state.storages)
        team, control = _team(sink, self.block, self.wide), Control(state.bytes_left)
        self.drive(team, state, control, None, tasks, control.bytes_left)

    def attempt(self, state: CallState, into: Array | None, adds: bool) -> Array:
        """Runs the step once, on as many threads as the settings allow."""
        step = self.step
        initial = None if step.initial is None or adds else state.constants[step.initial]
        if self.divider and self.divider.division.folding:
            array = self.run_colliding(state, into, initial, self.divider)
        else:
            array = self.initialised(state, into, initial)
            tasks = ONE_TASK if self.divider is None else self.divider.tasks(state.storages)
            self.fill(state, array, tasks, 1)
        return array if self.axes is None or into is not None else array.transpose(self.axes)

    def run_colliding(
        self, state: CallState, into: Array | None, initial: bytes | None, divider: Divider
    ) -> Array:
        """Runs tasks that would write the same items, all but the first into their own copies."""
        dtype, division = self.step.dtype, divider.division
        # An update writes among a tensor's values, which may be more or fewer than its cells.
        n_items = self.n_items if into is None else into.size
        cuts = divider.colliding(n_items, dtype.itemsize, state.storages, state.bytes_left)
        if cuts is None or not (into is None or into.flags.c_contiguous):
            array = self.initialised(state, into, initial)
            self.fill(state, array, ONE_TASK, 1)
            return array
        assert division.folding is not None
        identity = state.constants[division.folding.identity]
        clears = initial == identity  # which the first task then does, beside the others
        array = self.initialised(state, into, None if clears else initial)
        private = np.empty((len(cuts) - 2, n_items), dtype)
        state.bytes_left -= private.nbytes
        self.fill(
            state, array, Tasks(cuts, division.depth, private, identity, clears), len(cuts) - 1
        )
        state.bytes_left += private.nbytes
        may_overflow = Check.OVERFLOW not in self.step.checks
        _fold_private(division.folding.ufunc, array.reshape(-1), private, may_overflow)
        return array

    def fill(self, state: CallState, array: Array, tasks: Tasks, n_copies: int) -> None:
        """Runs the tasks. If the step marks items, each of the result's copies has its marks."""
        control = Control(state.bytes_left)
        if self.marks is None:
            self.drive(self.team, state, control, array, tasks, control.bytes_left)
            return
        control.set_aside((n_copies + 1) * array.size)
        state.buffers[self.marks.tensor] = marks = np.zeros((n_copies, array.size), np.int8)
        self.drive(self.team, state, control, array, tasks, control.bytes_left)
        state.buffers[self.marks.tensor] = marks.any(axis=0)
        state.bytes_left -= array.size

    def initialised(self, state: CallState, into: Array | None, initial: bytes | None) -> Array:
        """Gives `into`, or else a new array, filled with `initial` unless that is None."""
        if into is not None:
            if initial is not None:
                into[...] = np.frombuffer(initial, self.step.dtype)[0]
            return into
        if self.n_bytes > state.bytes_left:
            raise MemoryError(
                f"{self.label}, a dense array of shape {self.extents}, needs {self.n_bytes:,} "
                f"bytes, and max_bytes leaves {state.bytes_left:,}; give the result a sparse "
                "format, or raise the limit with co.config(max_bytes=...)"
            )
        state.bytes_left -= self.n_bytes
        if initial is None:
            return np.empty(self.extents, self.step.dtype)
        if any(initial):
            return np.full(self.extents, np.frombuffer(initial, self.step.dtype)[0])
        return np.zeros(self.extents, self.step.dtype)


def _fold_private(ufunc: np.ufunc, items: Array, rows: Array, may_overflow: bool) -> None:
    """Folds the later tasks' own results into the first one's, in order."""

    def fold(stretch: slice) -> None:
        with np.errstate(all="ignore", over="ignore" if may_overflow else "raise"):
            # A total has many tasks, whose results NumPy adds pairwise.
            later = rows if len(items) > 1 else ufunc.reduce(rows, 0, rows.dtype)[None]
            for row in later[:, stretch]:
                ufunc(items[stretch], row, out=items[stretch])

    try:
        run_stretches(len(items), fold)
    except FloatingPointError:
        raise FailedCheck(Check.OVERFLOW) from None


class PatternRunner(Runner):
    """Runs a step that writes only values, for a result with another tensor's sparse levels."""

    def run(self, state: CallState) -> Storage:
        """Gives the result, which shares the other tensor's index arrays."""
        step = self.step
        assert step.pattern is not None
        levels = trimmed(state.storages[step.pattern]).levels[: len(step.layout)]
        coordinates = levels[-1][1]
        assert coordinates is not None

        def attempt() -> Array:
            control = Control(state.bytes_left)
            control.set_aside(len(coordinates) * step.dtype.itemsize)
            values = np.empty(len(coordinates), step.dtype)
            tasks = ONE_TASK if self.divider is None else self.divider.tasks(state.storages)
            self.drive(self.team, state, control, values, tasks, control.bytes_left)
            return values

        shape = tuple([self.sizes[slot] for slot in step.shape])
        return Storage(step.layout, shape, levels, _alone_if_refused(attempt, state), True)


class SparseRunner(Runner):
    """Runs a step whose result has dense levels, compressed ones, and then at most one dense."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        layout, self.shape = self.step.layout, tuple([self.sizes[n] for n in self.step.shape])
        n_above, n_below = sum(level.dense for level in layout[:-1]), int(layout[-1].dense)
        self.above, self.below = ((None, None),) * n_above, ((None, None),) * n_below
        self.n_compressed = len(layout) - n_above - n_below
        self.n_prefix = math.prod(self.extents[:n_above])
        self.width = self.extents[-1] if n_below else 1
        self.most_entries = min(math.prod(self.shape), MOST_EXPECTED_ENTRIES)

    def run(self, state: CallState) -> Storage:
        """Gives the result, with 32-bit positions unless they overflow."""
        n_positions = max(self.n_prefix, self.width)
        if n_positions * LEAST_POSITION_BYTES > state.bytes_left:
            raise MemoryError(
                f"the dense levels of {self.label} have {n_positions:,} positions, and max_bytes "
                f"leaves {state.bytes_left:,} bytes; compress them, as 'dcsr' does, or raise the "
                "limit with co.config(max_bytes=...)"
            )
        if self.divider is None:
            return self.attempt(state)
        return _alone_if_refused(lambda: self.attempt(state), state)

    def attempt(self, state: CallState) -> Storage:
        """Runs the step on as many threads as the settings allow."""
        if not self.wide:
            try:
                return self.assemble(state, self.team, wide=False)
            except NarrowOverflow:
                pass  # outside the handler, the first attempt's buffers are freed
        return self.assemble(state, _team(self.step.sink, self.block, True), wide=True)

    def assemble(self, state: CallState, team: Team, wide: bool) -> Storage:
        """Fills buffers that start at a guess of the result's size."""
        step, control = self.step, Control(state.bytes_left)
        tasks = ONE_TASK if self.divider is None else self.divider.tasks(state.storages)
        n_entries = min(_ROOM_LAST_TIME.get(step.sink, 2 * step.n_entries), self.most_entries)
        assembly = Assembly(
            control,
            self.n_prefix,
            self.n_compressed,
            step.dtype,
            wide,
            self.settings.narrow_limit,
            int(n_entries) // (self.width or 1),
            tasks.count > 1 and thread_count() > 1,
            self.width,
        )
        # What the assembly has left depends on earlier calls, and the length of a block must not.
        room = state.bytes_left - self.n_prefix * (8 if wide else 4)
        self.drive(team, state, control, assembly, tasks, room)
        compressed, values = assembly.finish()
        _ROOM_LAST_TIME.remember(step.sink, 1.25 * len(values))
        return Storage(
            step.layout, self.shape, (*self.above, *compressed, *self.below), values, True
        )
