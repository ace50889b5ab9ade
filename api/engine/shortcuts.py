"""Finds the calls whose passes can run with almost no Python between them."""

from collections.abc import Sequence
from typing import Any

from coiterate._runtime.driver.coiterate import Tasks
from coiterate._runtime.driver.team import Shortcut
from coiterate.base.cost_warning import LONG_SWEEP
from coiterate.base.metering import DEFAULT_MAX_BYTES, unspent_bytes
from coiterate.engine.recipe import Prepared, Steps
from coiterate.planner.program.passes import patterns_read
from coiterate.planner.program.replay import Replayed
from coiterate.steps.outputs import DenseOutput
from coiterate.steps.runners import Runner
from coiterate.steps.task_cuts import ONE_TASK


def shortcut_for(steps: Steps, programs: Sequence[Prepared]) -> Shortcut | None:
    """Gives a quicker way to run passes that write arrays, if the programs assume nothing."""
    settings, kept, results = steps.settings, steps.kept, steps.passes.results
    for prepared, slot in zip(programs, results, strict=True):
        program, pattern = prepared.program, kept.patterns.get(slot)
        is_converted = program.layout_in_blocks or (pattern and pattern.layout != program.layout)
        if program.updates or program.claims or is_converted or program.cost > LONG_SWEEP:
            return None
    tensors: list[Any] = [None] * len(steps.passes.labels)
    storages = tensors.copy()
    for slot, tensor in kept.tensors.items():
        tensors[slot], storages[slot] = tensor
    passes, n_bytes = [], 0
    for runner in steps.runners:
        if not isinstance(runner, Runner) or (tasks := _known_tasks(runner, storages)) is None:
            return None
        outputs = [out for out in runner.outputs if isinstance(out, DenseOutput) and not out.marks]
        if len(outputs) < len(runner.outputs) or not all(_is_plain(o, steps) for o in outputs):
            return None
        n_bytes += sum(out.n_bytes for out in outputs)
        arrays = [
            (o.step.target % len(tensors), o.extents, o.step.dtype, o.step.initial) for o in outputs
        ]
        passes.append((runner.team, runner.sizes, tuple(arrays), tasks))
    if settings.progress or not passes or n_bytes > settings.max_bytes:
        return None
    unspent = None if settings.max_bytes == DEFAULT_MAX_BYTES else unspent_bytes
    return Shortcut(passes, tensors, list(steps.places), n_bytes, settings.max_bytes, unspent)


def _known_tasks(runner: Runner, storages: list[Any]) -> Tasks | None:
    """Gives a pass's tasks, if they are the same in every call and need nothing of their own."""
    if runner.divider is None:
        return ONE_TASK
    is_replayed = isinstance(runner.sink.loops[0].source, Replayed)
    is_simple = not (runner.colliding or runner.row_operands)
    return runner.divider.tasks(storages) if is_replayed and is_simple else None


def _is_plain(output: DenseOutput, steps: Steps) -> bool:
    """Tells whether a step needs no check, no transposing, and no pattern for a temporary."""
    step, patterns = output.step, steps.kept.patterns
    if step.checks or step.short_sums or (output.axes and step.target in steps.passes.results):
        return False
    return not (patterns and patterns_read(step).intersection(patterns))
