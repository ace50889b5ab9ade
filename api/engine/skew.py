"""Measures how unevenly a tensor's entries fall along each dimension.

A sample is enough to choose a plan. The accuracy of a sum needs a bound, which takes a full count.
"""

import itertools
import math
from functools import reduce
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from coiterate._runtime.conversion.count_keys import count_keys
from coiterate.interop.scipy import Diagonals
from coiterate.planner.formats.layouts import level_sizes
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import ShortSum
from coiterate.steps.outputs import CallState
from coiterate.storage.data import Array, Storage
from coiterate.storage.parallel_passes import LEAST_SHARE, even_shares, run_shares, share_count

MOST_SAMPLES = 1024
LEAST_ENTRIES = 1024  # with fewer, no plan is slow
CHANCE_PAIRS = 8  # this many equal pairs in a sample prove nothing
# A skew within this factor of an even spread's tells the planner nothing, and its noise would have
# each minibatch planned again.
EVEN_SPREAD = 2
# Steps of the golden ratio are the same in every process, and never fall in with a pattern.
SHARES = np.arange(MOST_SAMPLES) * (5**0.5 - 1) / 2 % 1
ALL_SHARES = np.sort(SHARES)

MOST_TALLIED = 1 << 13  # coordinates, which are quicker to tally in a table than to sort
MOST_JOINT = 5  # dimensions, past which there are too many sets of them to look at
MIXER = np.uint64(0x9E3779B97F4A7C15)  # makes one key of several coordinates

Skew: TypeAlias = dict[tuple[int, ...], float]
_KNOWN: WeakKeyDictionary[Storage, Skew] = WeakKeyDictionary()  # views share a storage

# Keys share buckets, so that their counts stay in the nearest cache. Evenly spread keys raise a
# bound by at most this many.
KEYS_A_BUCKET = 1024
LEAST_BUCKETS = 256  # with fewer, a count often waits for the one before it
PLAIN_KEYS = np.dtype(np.int64), np.dtype(np.int32)  # which are counted as they lie
STRETCH = 1 << 15  # items that are converted or subtracted at a time
_COUNTED: WeakKeyDictionary[Storage, dict[tuple[int, ...], int]] = WeakKeyDictionary()


def skew_of(storage: Storage) -> Skew:
    """Says how many entries share a typical one's coordinates in each set of dimensions.

    A set is left out if about as many would do so by chance.
    """
    if (found := _KNOWN.get(storage)) is None:
        found = _KNOWN[storage] = _sampled_skew(storage)
    return found


def _sampled_skew(storage: Storage) -> Skew:
    """Estimates the skew from how many pairs of entries in a sample have the same coordinates."""
    n_entries, rank = len(storage.values), len(storage.shape)
    if n_entries < LEAST_ENTRIES or any(level.blocked for level in storage.layout):
        return {}
    n_samples = min(MOST_SAMPLES, n_entries // 4)  # few enough that none is drawn twice
    shares = ALL_SHARES if n_samples == MOST_SAMPLES else np.sort(SHARES[:n_samples])
    places = (shares * n_entries).astype(np.int64)
    sample = {}
    for level, (positions, column) in zip(storage.layout[::-1], storage.levels[::-1], strict=True):
        if column is None:
            places, coordinates = np.divmod(places, storage.shape[level.dimension])
        else:
            coordinates = column.take(places, mode="clip")
        sample[level.dimension] = coordinates
        if level.loose:
            break
        if positions is not None:
            places = positions.searchsorted(places.astype(positions.dtype), "right") - 1
    found = {}
    for n_dimensions in range(1, max(rank, 2) if rank <= MOST_JOINT else 2):
        for dimensions in itertools.combinations(sorted(sample), n_dimensions):
            n_pairs = _count_equal_pairs([sample[n] for n in dimensions]) - CHANCE_PAIRS
            skew = n_entries * 2 * n_pairs / n_samples**2
            if skew * math.prod([storage.shape[n] for n in dimensions]) > EVEN_SPREAD * n_entries:
                found[dimensions] = skew
    return found


def _count_equal_pairs(columns: list[Array]) -> int:
    """Counts the pairs of entries in a sample that agree in all of these coordinates."""
    if len(columns) == 1 and columns[0].astype(np.uint64).max() < MOST_TALLIED:
        counts = np.bincount(columns[0])
    else:
        keys = reduce(lambda a, b: a * MIXER + b, [item.astype(np.uint64) for item in columns])
        counts = np.unique(keys, return_counts=True)[1]
    return (int(counts @ counts) - len(columns[0])) // 2


def is_short(claim: ShortSum, state: CallState, arguments: Arguments) -> bool:
    """Tells whether a sum has few enough terms. It counts no more crowds than it takes to tell."""
    known = dict(arguments)
    for symbol, _, _ in claim.crowds:
        known[symbol] = 2**63
    for symbol, slot, levels in claim.crowds:
        if isinstance(labels := state.buffers[slot], np.ndarray):
            known[symbol] = most_equal(labels)
        else:
            counted = _COUNTED.setdefault(storage := state.storages[slot], {})
            if levels not in counted:
                counted[levels] = most_sharing(storage, levels)
            known[symbol] = counted[levels]
        if claim.n_terms.at(known) <= claim.limit:
            return True
    return bool(claim.n_terms.at(known) <= claim.limit)


def most_sharing(storage: Storage, levels: tuple[int, ...]) -> int:
    """Bounds how many positions of the last sparse level have the same coordinates in `levels`.

    For CSR, level 0 gives the longest row and level 1 the longest column.
    """
    if isinstance(storage, Diagonals) and levels:
        return len(storage.matrix.offsets)
    layout, sizes = storage.layout, level_sizes(storage.layout, storage.shape)
    last = max(n for n, level in enumerate(layout) if not level.dense)
    bound = len(storage.values) // max(math.prod(sizes[last + 1 :]), 1)
    if not (bound and levels):
        return bound
    # Going up, where each position's descendants start in the last level. None if each has one.
    starts: Array | None = None
    for n in range(last, min(levels) - 1, -1):
        level, (positions, coordinates) = layout[n], storage.levels[n]
        if n in levels and starts is None:
            assert coordinates is not None
            bound = min(bound, most_equal(coordinates))
        elif n in levels and starts is not None:
            is_unique = all(up.dense or (storage.canonical and up.unique) for up in layout[: n + 1])
            if is_unique and set(levels).issuperset(range(n)):
                return min(bound, _longest(starts))
            bound = min(bound, _heaviest(np.diff(starts), coordinates, sizes[n]))
        if level.structure or n == min(levels):
            break
        if positions is not None:
            starts = positions if starts is None else starts.take(positions, mode="clip")
            if level.loose:  # its positions are pairs, which may hold anything where unused
                starts = np.append(0, np.cumsum(np.maximum(starts[1::2] - starts[::2], 0)))
        elif starts is not None and level.dense:
            starts = starts[:: sizes[n]]
    return bound


def most_equal(keys: Array) -> int:
    """Bounds how many items of an array of integers are equal."""
    if keys.size >= 2**32:  # a count could wrap around
        return keys.size
    n_buckets = max(1 << (keys.size // KEYS_A_BUCKET).bit_length(), LEAST_BUCKETS)
    is_plain = keys.dtype in PLAIN_KEYS and keys.flags.forc
    if is_plain and keys.size < LEAST_SHARE:
        counts = np.zeros(n_buckets, np.uint32)
        count_keys(keys.ravel("K"), counts)
        return int(counts[counts.argmax()])
    shares = even_shares(keys.size, share_count(keys.size))
    counts = np.zeros((len(shares), n_buckets), np.uint32)

    def count(share: int, start: int, end: int) -> None:
        if is_plain:
            count_keys(keys.ravel("K")[start:end], counts[share])
            return
        for first in range(start, end, STRETCH):
            count_keys(keys.flat[first : min(first + STRETCH, end)].astype(np.int64), counts[share])

    run_shares(shares, count)
    return int(counts.sum(0, np.uint32).max())


def _longest(starts: Array) -> int:
    """Gives the greatest difference between neighbours."""
    parts = (starts[first : first + STRETCH + 1] for first in range(0, len(starts) - 1, STRETCH))
    return max((int((part[1:] - part[:-1]).max()) for part in parts), default=0)


def _heaviest(weights: Array, coordinates: Array | None, size: int) -> int:
    """Gives the most that the positions with one coordinate weigh. A dense level stores none."""
    if coordinates is None:
        return int(weights.reshape(-1, size).sum(0).max())
    buckets = coordinates[: len(weights)] % (2 * len(weights) + 1)
    return int(np.bincount(buckets, weights[: len(buckets)]).max())
