"""Cuts a step's first loop into tasks. Only those with private arrays follow the thread count."""

import math
from collections.abc import Sequence

import numpy as np

from coiterate.base.settings import Settings, thread_count
from coiterate.planner.formats.levels import LevelType
from coiterate.planner.program.loops import Assemble
from coiterate.planner.program.steps import Run
from coiterate.storage.data import Storage

WHOLE = (0, 2**63 - 1)  # the cuts of a step that is one task
LEAST_COST = 400_000  # nanoseconds below which a step stays whole
TASK_COST = 250_000
MAX_TASKS = 1024
MAX_TASK_ENTRIES = 1 << 16  # of a sparse result, which a thread keeps in its cache
PRIVATE_ITEM = 8.0  # nanoseconds of work that make one more item of a private result worthwhile


def cuts_for(
    step: Run,
    sizes: Sequence[int],
    storages: Sequence[Storage],
    n_private_items: int | None,
    settings: Settings,
) -> tuple[int, ...]:
    """Gives the coordinates of the first loop at which the step's tasks start and end."""
    if step.division is None or is_short(step, settings):
        return WHOLE
    extent, slot, _ = step.division
    n_tasks = count_tasks(step, n_private_items, settings)
    return cut(sizes[extent], n_tasks, None if slot is None else storages[slot])


def _scale(settings: Settings) -> float:
    """The thresholds shrink with the block, so that tests reach them with small tensors."""
    return math.pow(settings.block / Settings._field_defaults["block"], 1.5)


def is_short(step: Run, settings: Settings) -> bool:
    return step.cost < LEAST_COST * _scale(settings)


def count_tasks(step: Run, n_private_items: int | None, settings: Settings) -> int:
    """`n_private_items` is the size of the result, if each task needs one of its own."""
    cost, n_entries = step.cost, step.n_entries if isinstance(step.sink, Assemble) else 0
    count = min(cost / (TASK_COST * _scale(settings)), MAX_TASKS)
    if n_private_items is not None and n_private_items > 1:
        count = min(count, thread_count(), cost / (PRIVATE_ITEM * n_private_items) + 1)
        return int(max(count, 1))
    return int(max(count, min(n_entries / MAX_TASK_ENTRIES, 64 * MAX_TASKS), 2))


def cut(extent: int, n_tasks: int, guide: Storage | None) -> tuple[int, ...]:
    """Coordinates from 0 to `extent`, with about as many of the guide's entries between each."""
    n_tasks = max(min(n_tasks, extent), 1)
    inner = [extent * n // n_tasks for n in range(1, n_tasks)]
    if guide is not None and inner:
        coordinates = guide.levels[0][1]
        compressed = len(guide.layout) > 1 and guide.layout[1].type is LevelType.COMPRESSED
        positions = guide.levels[1][0] if compressed else None
        shares = np.arange(1, n_tasks) / n_tasks
        if positions is not None:
            places = positions.searchsorted((shares * positions[-1]).astype(positions.dtype))
        if positions is not None and coordinates is None:
            inner = places.tolist()
        elif coordinates is not None and len(coordinates):
            places = (shares * len(coordinates)).astype(int) if positions is None else places
            inner = coordinates.take(places, mode="clip").tolist()
    return (0, *sorted({place for place in inner if 0 < place < extent}), extent)
