"""Turns a conversion into a step that gathers, once it is known where each value goes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coiterate.binding.recorder import Unrecordable
from coiterate.binding.slots import Slots
from coiterate.engine.execution import run_copy
from coiterate.planner.program.steps import Copy
from coiterate.steps.outputs import CallState
from coiterate.storage.arrays import index_dtype, where_true
from coiterate.storage.data import Array, Storage
from coiterate.storage.entries import entries_of
from coiterate.storage.walk import count_entries


class Moves(NamedTuple):
    """What a conversion does to a fixed pattern: each value at `sources` goes to `targets`."""

    pattern: Storage  # of the copy; its values mean nothing, but are as many as its own
    sources: Array
    targets: Array  # rising, unless there are duplicates to add
    has_duplicates: bool
    is_padded: bool  # whether the copy has values that nothing goes to


def moves_of(step: Copy, slots: Slots) -> Moves:
    """Converts the positions of a tensor's values, in place of the values themselves."""
    source: Storage = slots.state.storages[step.source]
    n_values = len(source.values)
    numbered = replace(source, values=np.arange(1, n_values + 1, dtype=index_dtype(n_values + 1)))
    copy = _converted(step, numbered, slots)
    targets = where_true(copy.values != 0, index_dtype(len(copy.values)))
    is_padded = len(targets) < len(copy.values)
    if source.canonical or len(targets) == count_entries(source):
        sources = copy.values[targets] if is_padded else copy.values
        return Moves(copy, sources - 1, targets, has_duplicates=False, is_padded=is_padded)
    # The numbers of duplicates have been added up, so each entry is found by its coordinates.
    old = entries_of(numbered)
    new = entries_of(replace(copy, values=np.arange(len(copy.values))))
    coordinates = [old.coords[n] for n in step.dimensions or range(len(old.coords))]
    try:
        wanted, keys = (np.ravel_multi_index(c, copy.shape) for c in (coordinates, new.coords))
    except ValueError:
        raise Unrecordable("its shape is too large to number") from None
    order = np.argsort(keys, kind="stable")
    targets = new.values[order][np.searchsorted(keys[order], wanted)].astype(targets.dtype)
    is_padded = not np.bincount(targets, minlength=len(copy.values)).all()
    return Moves(copy, old.values - 1, targets, has_duplicates=True, is_padded=is_padded)


def _converted(step: Copy, source: Storage, slots: Slots) -> Storage:
    """Runs a copy on another tensor than its own, with a fill of 0."""
    state = CallState(len(slots.labels), [], slots.state.bytes_left)
    state.storages[step.source] = source
    return run_copy(step, state, None)
