"""Runs a prepared program's steps in order, and sets threads to fill each one's result."""

import contextlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coiterate._runtime.base.memory import Control
from coiterate._runtime.driver.coiterate import Tasks
from coiterate._runtime.driver.team import Team
from coiterate._runtime.registry import CLASSES
from coiterate._runtime.sinks.assembly import NarrowOverflow
from coiterate.base.progress import progress_bar
from coiterate.base.settings import DEFAULTS, Settings, override, thread_count
from coiterate.engine.operands import BoundOperand, Number, buffers_of
from coiterate.engine.recipe import Prepared
from coiterate.engine.results import (
    Allowance,
    SparseResult,
    fold_private,
    n_bytes_of,
    new_array,
    new_marks,
)
from coiterate.engine.task_cuts import WHOLE, cuts_for
from coiterate.interop.scipy import Diagonals, from_scipy
from coiterate.planner.formats.layouts import relabel
from coiterate.planner.program.loops import Assemble, Scatter, Sink
from coiterate.planner.program.steps import Copy, Run
from coiterate.storage.convert import repack
from coiterate.storage.cropping import convert_shown
from coiterate.storage.data import Array, Storage

LONG_BLOCK = 8192  # lanes
_NO_BAR = contextlib.nullcontext()


class DoubtfulNaN(Exception):
    """A step's NaN may come from an absent entry that a dense temporary showed as present."""


@lru_cache(maxsize=1024)
def _team(sink: Sink, block: int, wide: bool) -> Team:
    return Team(CLASSES, sink, block, wide)


def team_for(step: Run, block: int, wide: bool) -> Team:
    """Gives the team that runs a step, and keeps its nodes for operands of any shape."""
    is_longer = step.is_light and block == DEFAULTS.block
    return _team(step.sink, LONG_BLOCK if is_longer else block, wide)


class Execution:
    """One call's run through a program, with the tensors that its steps have made so far."""

    __slots__ = ("allowance", "axes", "buffers", "prepared", "settings", "storages")

    def __init__(
        self,
        prepared: Prepared,
        names: tuple[str, ...],
        operands: Sequence[BoundOperand | Number],
        settings: Settings,
    ) -> None:
        self.prepared, self.settings = prepared, settings
        self.allowance = Allowance(settings.max_bytes)
        count = len(prepared.program.labels)
        self.buffers: list[Any] = [None] * count
        self.storages: list[Any] = [None] * count
        self.axes: list[Any] = [None] * count
        for name, slot in prepared.program.operands:
            operand: Any = operands[names.index(name)]
            description, self.buffers[slot], self.storages[slot] = operand
            self.axes[slot] = description.axes

    def result(self, into: Array | None) -> Array | Storage:
        """Runs every step. `into`, if given, takes the result's values as the program lays them."""
        program = self.prepared.program
        made: Array | Storage
        for step in program.steps:
            if isinstance(step, Copy):
                made = self.copy(step)
            elif isinstance(step.sink, Assemble):
                made = self.sparse(step)
            else:
                made = self.dense(step, into if step.target < 0 else None)
            if type(step) is Run and step.checks_nan:
                values = made.values if isinstance(made, Storage) else made
                with np.errstate(all="ignore"):
                    if np.isnan(values.sum()):
                        raise DoubtfulNaN
            if step.target >= 0:
                self.storages[step.target] = made
                self.buffers[step.target] = buffers_of(made) if isinstance(made, Storage) else made
        if not isinstance(made, Storage):
            is_split = program.layout_in_blocks and into is None
            return made.reshape(self.prepared.shape) if is_split else made
        if step.layout != (layout := program.layout_in_blocks or program.layout):
            self.buffers.clear()
            self.storages.clear()
            with override(max_bytes=max(self.settings.max_bytes - n_bytes_of(made), 0)):
                made = repack(made, layout, self.prepared.fill)
        if program.layout_in_blocks is None:
            return made
        depth = next(n for n, level in enumerate(layout) if not level.dense)
        levels = *made.levels[: depth + 1], *[(None, None)] * (len(program.layout) - depth - 1)
        return Storage(program.layout, self.prepared.shape, levels, made.values, True)

    def copy(self, step: Copy) -> Storage:
        """Converts a tensor to the step's layout."""
        storage = self.storages[step.source]
        if isinstance(storage, Diagonals):
            storage = from_scipy(storage.matrix)
        if (order := step.dimensions) is not None:
            layout, shape = relabel(storage.layout, order), tuple(storage.shape[n] for n in order)
            storage = Storage(layout, shape, storage.levels, storage.values, storage.canonical)
        fill = self.prepared.fill if step.target < 0 else storage.values.dtype.type(0)
        with override(max_bytes=self.allowance.bytes_left):
            copy = convert_shown(storage, self.axes[step.source], step.layout, fill)
        self.allowance.charge(copy)
        return copy

    def dense(self, step: Run, into: Array | None) -> Array:
        """Runs a step whose result is an array."""
        prepared, allowance = self.prepared, self.allowance
        adds = into is not None and prepared.program.accumulates
        if (array := into) is None:
            shape = tuple([prepared.sizes[step.shape[level.dimension]] for level in step.layout])
            array = new_array(prepared, step, shape, allowance)
        if into is not None and step.initial is not None and not adds:
            into[...] = np.frombuffer(prepared.constants[step.initial], step.dtype)[0]
        self.fill(step, array)
        if array.ndim < 2 or into is not None:
            return array
        order = [level.dimension for level in step.layout]
        return array if order == sorted(order) else array.transpose(np.argsort(order))

    def fill(self, step: Run, array: Array) -> None:
        """Runs the tasks that write an array. Those that would collide each have their own."""
        prepared, allowance = self.prepared, self.allowance
        division, private, identity = step.division, None, None
        folding = division and division.folding
        cuts = self.cuts(step, array.size if folding else None)
        if folding and len(cuts) > 2:
            if (array.nbytes + array.size) * len(cuts) > allowance.bytes_left:
                cuts = WHOLE
            else:
                private = np.empty((len(cuts) - 2, *array.shape), array.dtype)
                identity = prepared.constants[folding.identity]
        marks = step.sink.marks if isinstance(step.sink, Scatter) else None
        if marks:
            self.buffers[marks.tensor] = new_marks(array, private, allowance)
        control = Control(allowance.bytes_left - (0 if private is None else private.nbytes))
        tasks = Tasks(cuts, division.depth if division else 0, private, identity)
        self.drive(step, control, prepared.wide, array, tasks, len(cuts) - 1)
        if folding and private is not None:
            fold_private(folding.ufunc, array, private)
        if marks:
            self.buffers[marks.tensor] = self.buffers[marks.tensor].any(axis=0)

    def sparse(self, step: Run) -> Storage:
        """Runs a step whose result is sparse, with 32-bit positions unless they overflow."""
        result, made = SparseResult(self.prepared, step, self.allowance), None
        if not self.prepared.wide:
            with contextlib.suppress(NarrowOverflow):
                made = self.assemble(step, result, wide=False)
        if made is None:
            made = self.assemble(step, result, wide=True)
        self.allowance.charge(made)
        return made

    def assemble(self, step: Run, result: SparseResult, wide: bool) -> Storage:
        """Fills a sparse result whose positions and coordinates have the given width."""
        cuts, control = self.cuts(step, None), Control(self.allowance.bytes_left)
        threaded = len(cuts) > 2 and thread_count() > 1
        assembly = result.assembly(control, wide, self.settings.narrow_limit, threaded)
        self.drive(step, control, wide, assembly, Tasks(cuts), len(cuts) - 1)
        return result.storage(assembly)

    def cuts(self, step: Run, n_private_items: int | None) -> tuple[int, ...]:
        """Gives the coordinates at which one of the step's loops is cut into tasks."""
        return cuts_for(step, self.prepared.sizes, self.storages, n_private_items, self.settings)

    def drive(
        self, step: Run, control: Control, wide: bool, target: object, tasks: Tasks, n_tasks: int
    ) -> None:
        """Runs the step's tasks, on as many threads as the settings allow."""
        prepared = self.prepared
        team = team_for(step, prepared.block, wide)
        n_threads = min(thread_count(), n_tasks) if n_tasks > 1 else 1
        arguments = self.buffers, prepared.sizes, prepared.constants
        with progress_bar(control, n_tasks) if self.settings.progress else _NO_BAR:
            team.run(control, *arguments, target, tasks, n_threads)
