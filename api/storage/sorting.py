"""Sorts entries by their levels' coordinates, and adds duplicates."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from coiterate._runtime.conversion.radix_sort import RadixSort
from coiterate.base.settings import check_bytes
from coiterate.storage.arrays import INT64, as_dtype, gather, index_dtype, resident, where_true
from coiterate.storage.data import Array
from coiterate.storage.parallel_passes import (
    count_buckets,
    deal_into_buckets,
    run_buckets,
    run_shares,
    run_stretches,
    run_whole_runs,
    stretches,
)

KEY_BITS = 64
LONGEST_SUMS = {"e": 16, "f": 4096, "F": 4096}  # of duplicates in their own precision, by dtype
PACKED_SCRATCH, WORD_SCRATCH = 16, 64  # bytes an entry
BUCKET_ENTRY_BITS = 13  # a bucket of about this many bits' entries sorts within the cache
MAX_BUCKET_BITS = 11  # more buckets than this cannot all be written to at full speed


def sort_columns(
    columns: Sequence[Array], sizes: Sequence[int], values: Array, n_keys: int
) -> tuple[list[Array], Array]:
    """Sort stably by the first `n_keys` columns, then add neighbours that agree in all.

    Duplicates add up in their given order, whatever the thread count.
    """
    n = len(values)
    # Where a size is far above the count, the coordinates may well use only part of it.
    bits = [
        (int(column.max(initial=0)) if size > 4 * n else size - 1).bit_length()
        for column, size in zip(columns, sizes, strict=True)
    ]
    by_words = sum(bits) > KEY_BITS or not any(bits[:n_keys])
    scratch = WORD_SCRATCH if by_words else PACKED_SCRATCH + 16 * (values.itemsize > 8)
    result = sum(index_dtype((1 << width) - 1).itemsize for width in bits) + values.itemsize
    check_bytes(n * (scratch + result), "sorting a tensor's entries")
    if by_words:
        ordered, firsts, targets, repeats = _sort_by_words(columns, bits, n_keys, n)
    else:
        payload = values if values.itemsize <= 8 else np.arange(n, dtype=np.int64)
        ordered, firsts, targets, repeats = _sort_packed(list(columns), bits, payload, n_keys)
        if payload is values:
            return ordered, _with_repeats(firsts, targets, repeats)
    return ordered, _with_repeats(gather(values, firsts), targets, gather(values, repeats))


def run_starts(columns: Sequence[Array], n: int, dtype: np.dtype[Any]) -> Array:
    """Where each run of entries that agree in all columns starts, and then `n`."""
    return where_true(_changes(columns, n), dtype)


def _changes(columns: Sequence[Array], n: int) -> Array:
    changes = np.zeros(n + 1, bool)
    changes[0] = changes[n] = True

    def compare(stretch: slice) -> None:
        for column in columns:
            changes[1:][stretch] |= column[1:][stretch] != column[stretch]

    run_stretches(max(n - 1, 0), compare)
    return changes


def _with_repeats(values: Array, targets: Array, repeats: Array) -> Array:
    """Add the repeats in place, one by one as SciPy does, unless that would lose accuracy."""
    sums, longest = values, LONGEST_SUMS.get(values.dtype.char)
    if longest and (targets[longest:] == targets[:-longest]).any():  # the targets are in order
        sums = as_dtype(values, np.promote_types(values.dtype, np.float64))

    def add(part: slice) -> None:
        with np.errstate(all="ignore"):
            for start, end in stretches(range(part.start, part.stop)):
                np.add.at(sums, targets[start:end], as_dtype(repeats[start:end], sums.dtype))

    run_whole_runs(targets, add)
    if sums is not values:
        with np.errstate(all="ignore"):
            values[:] = sums
    return values


def _sort_packed(
    columns: list[Array], bits: list[int], values: Array, n_keys: int
) -> tuple[list[Array], Array, Array, Array]:
    """The distinct entries' columns and first values; then where each other value belongs."""
    n = len(values)
    wanted = max(n.bit_length() - BUCKET_ENTRY_BITS, 1)
    bucket_bits = min(wanted, MAX_BUCKET_BITS, sum(bits[:n_keys]))
    sorter = RadixSort(
        columns, bits, values, resident(2 * n, INT64), sum(bits[n_keys:]), bucket_bits
    )
    offsets = deal_into_buckets(count_buckets(n, 1 << bucket_bits, sorter.count), sorter.deal)
    distinct: Counter[int] = Counter()

    def sort(share: int, first: int, stop: int) -> None:
        distinct[share] += sorter.sort(offsets[first : stop + 1])

    def unpack(share: int, start: int, end: int) -> None:
        done[share] = sorter.unpack(start, end, done[share], ordered, firsts, targets, repeats)

    shares = run_buckets(offsets, sort, sorter.cancel)
    *done, total = accumulate((distinct[share] for share in range(len(shares))), initial=0)
    ordered = [np.empty(total, index_dtype((1 << width) - 1)) for width in bits]
    firsts, repeats = np.empty(total, values.dtype), np.empty(n - total, values.dtype)
    targets = np.empty(n - total, np.int64)
    run_shares(shares, unpack)
    return ordered, firsts, targets, repeats


def _sort_by_words(
    columns: Sequence[Array], bits: list[int], n_keys: int, n: int
) -> tuple[list[Array], Array, Array, Array]:
    """As `_sort_packed` with positions for values, a word of key at a time, the last first."""
    order = np.arange(n, dtype=np.int64)
    stop = n_keys
    while any(bits[:stop]):
        start = next(first for first in range(stop) if sum(bits[first:stop]) <= KEY_BITS)
        word = [
            column if stop == n_keys else gather(column, order) for column in columns[start:stop]
        ]
        order = _in_order(*_sort_packed(word, bits[start:stop], order, len(word))[1:])
        stop = start
    ordered = [gather(column, order) for column in columns]
    first = _changes(ordered, n)[:n]
    later = where_true(~first, INT64)
    targets = later - np.arange(1, len(later) + 1)
    if not len(later):
        return ordered, order, targets, later
    kept = where_true(first, INT64)
    distinct = [gather(column, kept) for column in ordered]
    return distinct, gather(order, kept), targets, gather(order, later)


def _in_order(firsts: Array, targets: Array, repeats: Array) -> Array:
    """Each repeat put back after its first."""
    merged = np.empty(len(firsts) + len(repeats), firsts.dtype)
    is_first = np.ones(len(merged), bool)
    for start, end in stretches(range(len(repeats))):
        places = targets[start:end] + np.arange(start + 1, end + 1)
        merged[places], is_first[places] = repeats[start:end], False
    done = 0
    for start, end in stretches(range(len(merged))):
        places = np.flatnonzero(is_first[start:end])
        merged[start:end][places] = firsts[done : done + len(places)]
        done += len(places)
    return merged
