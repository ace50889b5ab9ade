"""Cuts indices into regions that follow the operands' chunks, and finds what each region reads."""

import itertools
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, cast

from coiterate.planner.language.syntax import Access, Expression, IndexValue, Subscript
from coiterate.planner.language.unparse import (
    access,
    accesses_in,
    assignment_text,
    operate,
    replace_leaves,
)

Cuts: TypeAlias = tuple[int, ...]
"""Where each chunk or region starts, then where the last one ends."""

Region: TypeAlias = Mapping[str, range]
"""The values that each index takes in one task."""

RESULT = "result"


class Local(NamedTuple):
    """An assignment in which every index runs from 0, and every access has its own operand."""

    text: str
    windows: dict[str, tuple[str, tuple[range, ...]]]  # a whole operand's name, and its part
    keywords: dict[str, int]  # extents
    origins: dict[str, int]  # int64 scalars, which make index values global


def cuts_of(
    expression: Expression, chunks: Mapping[str, Sequence[Cuts]], extents: Mapping[str, int]
) -> dict[str, Cuts]:
    """Cuts each index into ranges, so that a region reads one chunk of each access.

    Where a subscript adds indices, as `x[i+p]` does, the longest of them follows the chunks, and a
    region also reads a halo from the neighbouring chunks.
    """
    starts: dict[str, set[int]] = {index: set() for index in extents}
    for item in accesses_in(expression):
        for subscript, edges in zip(item.subscripts, chunks.get(item.name, ()), strict=False):
            assert isinstance(subscript, Subscript)
            inner = [edge for edge in edges if 0 < edge < edges[-1]]
            if not inner or not subscript.terms:
                continue
            (index, scale), *others = sorted(
                subscript.terms, key=lambda term: -abs(term[1]) * (extents[term[0]] - 1)
            )
            least = subscript.constant + sum(min(s, 0) * (extents[k] - 1) for k, s in others)
            for edge in inner:  # the first value of the index that is across the edge
                gap = edge - least
                starts[index].add(-(-gap // scale) if scale > 0 else -gap // -scale + 1)
            widest = max(b - a for a, b in itertools.pairwise(edges))
            for index, scale in others:  # so that no halo is wider than a chunk
                starts[index].update(range(0, extents[index], widest // abs(scale) + 1))
    return {
        index: (0, *sorted(n for n in starts[index] if 0 < n < extent), extent)
        for index, extent in extents.items()
    }


def align_cuts(cuts: Cuts, multiple: int) -> Cuts:
    """Rounds each inner cut down to a multiple, so that none divides a block of a format."""
    return (0, *sorted({n - n % multiple for n in cuts[1:-1]} - {0}), cuts[-1])


def spans(cuts: Cuts) -> list[range]:
    """Gives the range between each cut and the next."""
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def overlaps(window: range, edges: Cuts) -> list[tuple[int, range]]:
    """Lists the chunks that a window overlaps, by number, each with the part that it takes.

    An empty window gets an empty part of the first chunk, so that a task still sees the format.
    """
    found = []
    for n in range(bisect_right(edges, window.start) - 1, len(edges) - 1):
        low, high = edges[n : n + 2]
        if low >= window.stop:
            break
        if part := range(max(window.start, low) - low, min(window.stop, high) - low):
            found.append((n, part))
    return found or [(0, range(0))]


def window_of(subscript: Subscript, region: Region) -> tuple[range, Subscript]:
    """Gives the coordinates that a subscript reaches in a region, and the subscript into them."""
    if not all(region[index] for index in subscript.indices):
        return range(0), Subscript(subscript.terms)
    first = subscript.constant + sum(scale * region[k].start for k, scale in subscript.terms)
    steps = [scale * (len(region[k]) - 1) for k, scale in subscript.terms]
    below, above = -sum(min(step, 0) for step in steps), sum(max(step, 0) for step in steps)
    return range(first - below, first + above + 1), Subscript(subscript.terms, below)


def localise(indices: Sequence[str], body: Expression, region: Region) -> Local:
    """Rewrites `result[indices] = body` for one region, to read only windows of its operands."""
    windows: dict[str, tuple[str, tuple[range, ...]]] = {}
    origins: dict[str, int] = {}
    extents = {index: len(span) for index, span in region.items()}
    accesses: dict[Access, Access] = {}

    def local(leaf: Access | IndexValue) -> Expression:
        if isinstance(leaf, IndexValue):
            if region[leaf.index].start == 0:
                return leaf
            origins[origin := f"{leaf.index}_origin"] = region[leaf.index].start
            return operate("add", leaf, access(origin))
        if leaf.subscripts and leaf not in accesses:
            affine = cast(tuple[Subscript, ...], leaf.subscripts)
            window, subscripts = zip(*(window_of(s, region) for s in affine), strict=True)
            windows[name := f"{leaf.name}_{len(windows)}"] = leaf.name, window
            accesses[leaf] = access(name, subscripts)
            for subscript in subscripts:  # a loop whose extent is inferred needs no bounds checks
                extents.pop(subscript.bare, None)
        return accesses.get(leaf, leaf)

    return Local(
        assignment_text(RESULT, indices, replace_leaves(body, local)), windows, extents, origins
    )
