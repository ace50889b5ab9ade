"""Sorts entries by their levels' coordinates, and adds duplicates."""

from collections.abc import Sequence

import numpy as np

from coiterate.storage import Array


def sort_columns(
    columns: Sequence[Array], sizes: Sequence[int], values: Array, n_keys: int
) -> tuple[list[Array], Array]:
    """Sort stably by the first `n_keys` columns, then add neighbours that agree in all."""
    order = np.lexsort(columns[:n_keys][::-1]) if n_keys else np.arange(len(values))
    columns, values = [column.take(order) for column in columns], values.take(order)
    starts = run_starts(columns, len(values))[:-1]
    with np.errstate(all="ignore"):
        values = np.add.reduceat(values, starts, dtype=values.dtype)
    return [column.take(starts) for column in columns], values


def run_starts(columns: Sequence[Array], n: int) -> Array:
    """Where each run of entries that agree in all columns starts, and then `n`."""
    changes = np.zeros(n + 1, bool)
    changes[0] = changes[n] = True
    for column in columns:
        changes[1:n] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)
