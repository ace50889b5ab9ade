"""Runs a prepared program's steps: allocates each result, and sets threads to fill it."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from coiterate._runtime.base.memory import Cancelled, Control
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.registry import CLASSES
from coiterate._runtime.sinks.sparse import Assembly, NarrowOverflow
from coiterate.base.settings import Settings, override, thread_count
from coiterate.base.threads import run_together
from coiterate.engine.cache import Prepared
from coiterate.engine.operands import BoundOperand, Number, buffers_of
from coiterate.engine.progress import progress_bar
from coiterate.engine.task_cuts import count_tasks, cut, is_short
from coiterate.planner.formats.layouts import relabel
from coiterate.planner.program.loops import Assemble
from coiterate.planner.program.steps import Copy, Run
from coiterate.storage.assemble import storage_of
from coiterate.storage.convert import convert, repack
from coiterate.storage.data import Array, Storage

WHOLE = (0, 2**63 - 1)


class DoubtfulNaN(Exception):
    """A step's NaN may come from an absent entry that a dense temporary showed as present."""


class Execution:
    __slots__ = ("buffers", "bytes_left", "prepared", "settings", "storages")

    def __init__(
        self,
        prepared: Prepared,
        names: tuple[str, ...],
        operands: Sequence[BoundOperand | Number],
        settings: Settings,
    ) -> None:
        self.prepared, self.settings, self.bytes_left = prepared, settings, settings.max_bytes
        count = len(prepared.program.labels)
        self.buffers: list[Any] = [None] * count
        self.storages: list[Any] = [None] * count
        for name, slot in prepared.program.operands:
            operand: Any = operands[names.index(name)]
            _, self.buffers[slot], self.storages[slot] = operand

    def result(self, into: Array | None) -> Array | Storage:
        """`into` is a contiguous array of the result's shape and dtype, or None."""
        program = self.prepared.program
        made: Array | Storage
        for step in program.steps:
            if type(step) is Copy:
                made = self.copy(step)
            elif isinstance(step.sink, Assemble):  # type: ignore[union-attr]
                made = self.sparse(step)  # type: ignore[arg-type]
            else:
                made = self.dense(step, into if step.target < 0 else None)  # type: ignore[arg-type]
            if type(step) is Run and step.checks_nan:
                values = made.values if isinstance(made, Storage) else made
                with np.errstate(all="ignore"):
                    if np.isnan(values.sum()):
                        raise DoubtfulNaN
            if step.target >= 0:
                self.storages[step.target] = made
                self.buffers[step.target] = buffers_of(made) if isinstance(made, Storage) else made
        if not isinstance(made, Storage) or step.layout == program.layout:
            return made
        self.buffers.clear()
        self.storages.clear()
        with override(max_bytes=max(self.settings.max_bytes - _n_bytes(made), 0)):
            return repack(made, program.layout, self.prepared.fill)

    def copy(self, step: Copy) -> Storage:
        storage = self.storages[step.source]
        if (order := step.dimensions) is not None:
            layout, shape = relabel(storage.layout, order), tuple(storage.shape[n] for n in order)
            storage = Storage(layout, shape, storage.levels, storage.values, storage.canonical)
        fill = self.prepared.fill if step.target < 0 else storage.values.dtype.type(0)
        with override(max_bytes=self.bytes_left):
            copy = convert(storage, step.layout, fill)
        self.bytes_left = max(self.bytes_left - _n_bytes(copy), 0)
        return copy

    def allocate(self, step: Run, shape: tuple[int, ...]) -> Array:
        n_bytes = math.prod(shape) * step.dtype.itemsize
        if n_bytes > self.bytes_left:
            raise MemoryError(
                f"{self.prepared.program.labels[step.target]}, a dense array of shape {shape}, "
                f"needs {n_bytes:,} bytes, and max_bytes leaves {self.bytes_left:,}; give the "
                "result a sparse format, or raise the limit with co.config(max_bytes=...)"
            )
        self.bytes_left -= n_bytes
        if step.initial is None:
            return np.empty(shape, step.dtype)
        initial = self.prepared.constants[step.initial]
        if any(initial):
            return np.full(shape, np.frombuffer(initial, step.dtype)[0])
        return np.zeros(shape, step.dtype)

    def dense(self, step: Run, into: Array | None) -> Array:
        prepared = self.prepared
        shape = tuple([prepared.sizes[step.shape[level.dimension]] for level in step.layout])
        adds = into is not None and prepared.program.accumulates
        array = self.allocate(step, shape) if into is None else into
        if into is not None and step.initial is not None and not adds:
            into[...] = np.frombuffer(prepared.constants[step.initial], step.dtype)[0]
        folding = step.division and step.division.folding
        cuts = self.cuts(step, array.size if folding else None)
        wide = prepared.wide
        if folding and len(cuts) > 2 and array.nbytes * len(cuts) <= self.bytes_left:
            partials = self.allocate(step, (len(cuts) - 1, *shape))
            self.drive(step, Control(self.bytes_left), wide, partials, cuts, array.nbytes)
            with np.errstate(all="ignore"):
                if adds:
                    partials[0] += array
                folding.ufunc.reduce(partials, axis=0, dtype=step.dtype, out=array)
            self.bytes_left += partials.nbytes
        else:
            self.drive(step, Control(self.bytes_left), wide, array, WHOLE if folding else cuts, 0)
        if len(shape) < 2:
            return array
        order = [level.dimension for level in step.layout]
        return array if order == sorted(order) else array.transpose(np.argsort(order))

    def sparse(self, step: Run) -> Storage:
        prepared, limit = self.prepared, self.settings.narrow_limit
        shape = tuple([prepared.sizes[slot] for slot in step.shape])
        prefix = [shape[level.dimension] for level in step.layout[:-1] if level.dense]
        widths = [shape[level.dimension] for level in step.layout[-1:] if level.dense]
        n_compressed, width = len(shape) - len(prefix) - len(widths), math.prod(widths)
        n_prefix, cuts = math.prod(prefix), self.cuts(step, None)
        if (n_slots := max(n_prefix, width)) * 4 > self.bytes_left:
            raise MemoryError(
                f"the dense levels of {prepared.program.labels[step.target]} have {n_slots:,} "
                f"positions, and max_bytes leaves {self.bytes_left:,} bytes; compress them, as "
                "'dcsr' does, or raise the limit with co.config(max_bytes=...)"
            )
        threaded = len(cuts) > 2 and thread_count() > 1
        expected = int(min(2 * step.n_entries, math.prod(shape), 1 << 31)) // max(width, 1)
        for wide in (False, True)[prepared.wide :]:
            control = Control(self.bytes_left)
            assembly = Assembly(
                control,
                n_prefix,
                n_compressed,
                step.dtype,
                wide,
                limit,
                expected,
                threaded,
                width,
            )
            try:
                self.drive(step, control, wide, assembly, cuts, 0)
                levels, values = assembly.finish()
                break
            except NarrowOverflow:
                del assembly
        made = storage_of(
            step.layout,
            shape,
            [*[(None, None)] * len(prefix), *levels, *[(None, None)] * len(widths)],
            values,
        )
        self.bytes_left = max(self.bytes_left - _n_bytes(made), 0)
        return made

    def cuts(self, step: Run, n_private_items: int | None) -> tuple[int, ...]:
        if step.division is None or is_short(step, self.settings):
            return WHOLE
        extent, slot, _ = step.division
        n_tasks = count_tasks(step, n_private_items, self.settings)
        return cut(
            self.prepared.sizes[extent], n_tasks, None if slot is None else self.storages[slot]
        )

    def drive(
        self,
        step: Run,
        control: Control,
        wide: bool,
        target: object,
        cuts: tuple[int, ...],
        stride: int,
    ) -> None:
        prepared, settings = self.prepared, self.settings
        block = prepared.block
        shared = CLASSES, control, block, wide, self.buffers, prepared.sizes, prepared.constants
        if len(cuts) == 2 and not settings.progress:
            work(Builder(*shared), step.sink, target, cuts, stride)
            return

        def job() -> None:
            try:
                with contextlib.suppress(Cancelled):
                    work(Builder(*shared), step.sink, target, cuts, stride)
            except BaseException:
                control.cancel()
                raise

        with progress_bar(control, len(cuts) - 1, settings.progress):
            run_together([job] * min(thread_count(), len(cuts) - 1), control.cancel)


def _n_bytes(storage: Storage) -> int:
    arrays = [array for pair in storage.levels for array in pair if array is not None]
    return storage.values.nbytes + sum(array.nbytes for array in arrays)
