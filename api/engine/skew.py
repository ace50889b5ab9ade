"""Estimates, from a sample, how unevenly a tensor's entries fall along each dimension."""

from weakref import WeakKeyDictionary

import numpy as np

from coiterate.storage.data import Storage

MOST_SAMPLES = 1024
LEAST_ENTRIES = 1024  # with fewer, no plan is slow
CHANCE_PAIRS = 8  # this many equal pairs in a sample prove nothing
# Steps of the golden ratio are the same in every process, and never fall in with a pattern.
SHARES = np.arange(MOST_SAMPLES) * (5**0.5 - 1) / 2 % 1

_KNOWN: WeakKeyDictionary[Storage, list[float]] = WeakKeyDictionary()  # views share a storage


def skew_of(storage: Storage) -> list[float]:
    """For each dimension, how many entries share a typical entry's coordinate; 0 if few do."""
    if (found := _KNOWN.get(storage)) is None:
        found = _KNOWN[storage] = _sampled_skew(storage)
    return found


def _sampled_skew(storage: Storage) -> list[float]:
    found, n_entries = [0.0] * len(storage.shape), len(storage.values)
    if n_entries < LEAST_ENTRIES or any(level.blocked for level in storage.layout):
        return found
    n_samples = min(MOST_SAMPLES, n_entries // 4)  # few enough that none is drawn twice
    places = np.sort(SHARES[:n_samples] * n_entries).astype(np.int64)
    for level, (positions, column) in zip(storage.layout[::-1], storage.levels[::-1], strict=True):
        if column is None:
            places, coordinates = np.divmod(places, storage.shape[level.dimension])
        else:
            coordinates = column.take(places, mode="clip")
        counts = np.unique(coordinates, return_counts=True)[1]
        n_pairs = max(int(counts @ (counts - 1)) // 2 - CHANCE_PAIRS, 0)
        found[level.dimension] = n_entries * 2 * n_pairs / n_samples**2
        if level.loose:
            break
        if positions is not None:
            places = positions.searchsorted(places.astype(positions.dtype), "right") - 1
    return found
