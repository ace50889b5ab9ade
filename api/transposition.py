"""Regroups a matrix's distinct entries by one coordinate, straight into compressed form."""

import numpy as np

from coiterate._runtime import counting
from coiterate._runtime.buckets import BucketSort
from coiterate.buffers import index_dtype
from coiterate.planner.levels import Level, LevelType
from coiterate.settings import check_bytes
from coiterate.shares import (
    deal_into_buckets,
    even_shares,
    run_buckets,
    run_shares,
    share_count,
    stretches,
)
from coiterate.storage import Array, Storage

# All by experiment.
CACHED_FIBERS = 1 << 12  # fibers whose write positions stay in the cache together
CACHED_ENTRIES = 1 << 16  # entries that stay there wherever they go
BUCKET_BITS = 8


def regrouped(
    shape: tuple[int, ...], outer: int, keys: Array, others: Array, values: Array, listed: bool
) -> Storage:
    """Fibers along dimension `outer`, whose coordinates are `keys`.

    `others` has each entry's other coordinate if `listed`, and else the offsets of the entries
    of each. Among the entries of one key, those coordinates already increase.
    """
    n, size, index = len(values), shape[outer], index_dtype(len(values), *shape)
    check_bytes((n + 2 * size) * index.itemsize + values.nbytes + 2 * n, "a transposed copy")
    keys, others = keys.astype(index, copy=False), others.astype(index, copy=False)
    job = _Regrouping(size, keys, others, values, listed)
    if n > CACHED_ENTRIES and size > CACHED_FIBERS and _is_scattered(keys):
        job.through_buckets()
    else:
        job.directly()
    layout = (Level(outer, LevelType.DENSE), Level(1 - outer, LevelType.COMPRESSED))
    return Storage(layout, shape, ((None, None), (job.positions, job.column)), job.moved, True)


def _is_scattered(keys: Array) -> bool:
    """Whether nearby entries go far apart, as they do not in a banded matrix."""
    samples = np.sort([keys[len(keys) * eighth // 8 :][:256] >> 4 for eighth in range(1, 8)])
    return bool(4 * np.count_nonzero(np.diff(samples)) > samples.size)


class _Regrouping:
    def __init__(self, size: int, keys: Array, others: Array, values: Array, listed: bool) -> None:
        self.size, self.listed = size, listed
        self.keys, self.others, self.values = keys, others, values
        self.positions = np.zeros(size + 1, keys.dtype)
        self.column, self.moved = np.empty_like(keys), np.empty_like(values)

    def fiber_of(self, entry: int) -> int:
        if self.listed:
            return -1
        return int(self.others.searchsorted(self.others.dtype.type(entry), "right")) - 1

    def directly(self) -> None:
        keys, n, size = self.keys, len(self.keys), self.size
        shares = even_shares(n, max(min(share_count(n), n // (size + 1)), 1))
        cursors = np.zeros((len(shares), size), keys.dtype)
        run_shares(shares, lambda share, *stretch: counting.count(keys, *stretch, cursors[share]))
        for start, end in stretches(range(size)):
            counting.place_cursors(cursors, self.positions, start, end)

        def deal(share: int, start: int, end: int) -> None:
            source = keys, self.others, self.fiber_of(start), self.values
            counting.deal(*source, start, end, cursors[share], self.column, self.moved)

        run_shares(shares, deal)

    def through_buckets(self) -> None:
        shift = min(max(self.size.bit_length() - BUCKET_BITS, 0), 16)
        sorter = BucketSort(
            self.keys, self.others, self.values, self.positions, self.column, self.moved, shift
        )
        offsets = deal_into_buckets(
            len(self.keys),
            ((self.size - 1) >> shift) + 1,
            sorter.count,
            lambda start, end, cursors: sorter.deal(self.fiber_of(start), start, end, cursors),
        )
        run_buckets(offsets, lambda _, first, stop: sorter.sort(first, stop, offsets))
