"""Runs a prepared program's steps in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coiterate.base.settings import override
from coiterate.engine.checks import confirm_claims, confirm_values
from coiterate.engine.in_place import write_all_or_nothing
from coiterate.engine.operands import BoundOperand, Number, buffers_of
from coiterate.engine.recipe import Prepared
from coiterate.engine.runners import CallState, DenseRunner, PatternRunner, SparseRunner
from coiterate.engine.skew import is_short
from coiterate.interop.scipy import Diagonals, from_scipy
from coiterate.planner.formats.layouts import relabel
from coiterate.planner.formats.levels import Axis
from coiterate.planner.program.checks import Check, FailedCheck
from coiterate.planner.program.steps import Copy, Program, Run
from coiterate.storage.convert import repack
from coiterate.storage.cropping import convert_shown
from coiterate.storage.data import Array, Storage


def execute(
    prepared: Prepared,
    operands: Sequence[BoundOperand | Number],
    into: Array | None,
    max_bytes: int,
) -> Array | Storage:
    """Runs every step. `into`, if given, takes the result's values as the program lays them."""
    program, axes = prepared.program, {}
    state = CallState(len(program.labels), prepared.constants, max_bytes)
    for place, slot in prepared.places:
        operand: Any = operands[place]
        description, state.buffers[slot], state.storages[slot], _ = operand
        axes[slot] = description.axes
    if program.claims:
        pairs = zip(program.operands, prepared.places, strict=True)
        named: dict[str, Any] = {name: operands[place] for (name, _), (place, _) in pairs}
        confirm_claims(program.claims, named, prepared.arguments)
    made: Array | Storage
    for runner in prepared.runners:
        step = runner if isinstance(runner, Copy) else runner.step
        target = step.target
        for claim in () if isinstance(step, Copy) else step.short_sums:
            if not is_short(claim, state, prepared.arguments):
                raise FailedCheck(Check.SHORT_SUMS)
        try:
            if isinstance(runner, DenseRunner) and target < 0 and into is not None:
                made = write_all_or_nothing(runner, state, into, program.accumulates)
            elif isinstance(runner, DenseRunner):
                made = runner.run(state, None, False)
            elif isinstance(runner, SparseRunner | PatternRunner):
                made = runner.run(state)
            else:
                assert isinstance(runner, Copy)
                made = _copy(runner, state, axes.get(runner.source), prepared.fill)
        except MemoryError as error:
            if target < 0:
                raise
            raise MemoryError(f"{_purpose(step, program)}: {error}") from None
        if isinstance(step, Run) and step.checks:
            confirm_values(step, made.values if isinstance(made, Storage) else made)
        if target >= 0:
            _keep(made, target, state)
    if not isinstance(made, Storage):
        return made.reshape(prepared.shape) if program.layout_in_blocks and into is None else made
    if program.steps[-1].layout != (layout := program.layout_in_blocks or program.layout):
        del state
        with override(max_bytes=max(max_bytes - _n_bytes(made), 0)):
            made = repack(made, layout, prepared.fill)
    if program.layout_in_blocks is None:
        return made
    depth = next(n for n, level in enumerate(layout) if not level.dense)
    levels = *made.levels[: depth + 1], *[(None, None)] * (len(program.layout) - depth - 1)
    return Storage(program.layout, prepared.shape, levels, made.values, True)


def _purpose(step: Copy | Run, program: Program) -> str:
    """Says which part of the expression a temporary is made for."""
    if isinstance(step, Copy):
        return f"{program.labels[step.source]} must be copied, since {step.reason}"
    return (
        f"{step.description.computes} must be stored in the temporary {program.labels[step.target]}"
    )


def _keep(made: Array | Storage, slot: int, state: CallState) -> None:
    """Holds a temporary for the steps that follow. A dense one has been counted already."""
    state.storages[slot] = state.buffers[slot] = made
    if isinstance(made, Storage):
        state.buffers[slot] = buffers_of(made)
        state.bytes_left = max(state.bytes_left - _n_bytes(made), 0)


def _n_bytes(storage: Storage) -> int:
    arrays = [array for pair in storage.levels for array in pair if array is not None]
    return storage.values.nbytes + sum(array.nbytes for array in arrays)


def _copy(
    step: Copy, state: CallState, axes: tuple[Axis, ...] | None, result_fill: np.generic
) -> Storage:
    """Converts a tensor, or what a view with these axes shows of it, to the step's layout."""
    storage = state.storages[step.source]
    if isinstance(storage, Diagonals):
        storage = from_scipy(storage.matrix)
    if (order := step.dimensions) is not None:
        layout, shape = relabel(storage.layout, order), tuple(storage.shape[n] for n in order)
        storage = Storage(layout, shape, storage.levels, storage.values, storage.canonical)
    fill = result_fill if step.target < 0 else storage.values.dtype.type(0)
    with override(max_bytes=state.bytes_left):
        return convert_shown(storage, axes, step.layout, fill)
