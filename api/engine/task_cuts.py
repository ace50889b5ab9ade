"""Cuts one of a step's loops into tasks. Only those with private arrays follow the thread count."""

import math
from collections.abc import Sequence

from coiterate._runtime.driver.cuts import balanced_cuts
from coiterate.base.settings import Settings, thread_count
from coiterate.planner.formats.levels import LevelType
from coiterate.planner.program.loops import Assemble
from coiterate.planner.program.steps import Run
from coiterate.storage.data import Storage

WHOLE = (0, 2**63 - 1)  # the cuts of a step that is one task
LEAST_COST = 60_000  # nanoseconds below which a step stays whole
LEAST_FOLDED_COST = 150_000  # likewise, if the tasks' results must be folded together afterwards
TASK_COST = 250_000  # nanoseconds in each task of a long step
START_COST = 4_000  # nanoseconds that one more task is taken to add, its share of a thread included
MAX_TASKS = 1024
FEW_TASKS = 2  # a step may have this many even if each then has less than its grain
MAX_TASK_ENTRIES = 1 << 16  # of a sparse result, which a thread keeps in its cache
PRIVATE_ITEM = 3.0  # nanoseconds of work that make one more item of a private result worthwhile


def cuts_for(
    step: Run,
    sizes: Sequence[int],
    storages: Sequence[Storage],
    n_private_items: int | None,
    settings: Settings,
) -> tuple[int, ...]:
    """Gives the coordinates at which the step's tasks start and end."""
    if step.division is None or is_short(step, settings):
        return WHOLE
    extent, slot, _, grain, _ = step.division
    n_tasks = count_tasks(step, n_private_items, settings)
    n_tasks = min(n_tasks, max(-(-sizes[extent] // grain), FEW_TASKS))
    return cut(sizes[extent], n_tasks, None if slot is None else storages[slot])


def _scale(settings: Settings) -> float:
    """The thresholds shrink with the block, so that tests reach them with small tensors."""
    return math.pow(settings.block / Settings._field_defaults["block"], 1.5)


def is_short(step: Run, settings: Settings) -> bool:
    """Says whether a step is too short to gain from threads."""
    least = LEAST_FOLDED_COST if step.division and step.division.folding else LEAST_COST
    return step.cost < least * _scale(settings)


def count_tasks(step: Run, n_private_items: int | None, settings: Settings) -> int:
    """Chooses how many tasks. `n_private_items` is the result's size, if each needs its own."""
    cost = step.cost / _scale(settings)
    # The square root balances the cost of starting tasks against that of waiting for the last.
    # A power of two shares evenly among the usual numbers of cores.
    count = max(cost / TASK_COST, 2 ** round(math.log2(max(cost / START_COST, 1)) / 2))
    count = min(count, MAX_TASKS)
    if n_private_items is not None and n_private_items > 1:
        count = min(count, thread_count(), step.cost / (PRIVATE_ITEM * n_private_items) + 1)
        return int(max(count, 1))
    n_entries = step.n_entries if isinstance(step.sink, Assemble) else 0
    return int(max(count, min(n_entries / MAX_TASK_ENTRIES, 64 * MAX_TASKS), 2))


def cut(extent: int, n_tasks: int, guide: Storage | None) -> tuple[int, ...]:
    """Gives coordinates from 0 to `extent`, with about as many of the guide's entries between."""
    coordinates = positions = None
    if guide is not None:
        coordinates = guide.levels[0][1]
        if len(guide.layout) > 1 and guide.layout[1].type is LevelType.COMPRESSED:
            positions = guide.levels[1][0]
    return balanced_cuts(extent, min(n_tasks, extent), coordinates, positions)
