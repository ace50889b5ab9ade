"""Describes a blocked or structured layout as unblocked rows, which is how the planner sees it."""

from typing import NamedTuple

from coiterate.planner.formats.levels import Layout, Level, LevelType


class Tiling(NamedTuple):
    """Says how one sparse level holds the rows of a tensor in tiles of `height` by `width`."""

    level: int  # the stored level that has the coordinates
    height: int
    width: int
    row_step: int  # in values, within a tile
    column_step: int
    n_kept: int  # the n of structured[n, m], whose m is `width`; 0 for dense tiles
    by_diagonals: bool = False  # each diagonal is one array, in which a zero is absent


DIAGONALS = Tiling(0, 1, 1, 0, 0, 0, True)


def tiling_of(layout: Layout) -> Tiling | None:
    """Describes a layout's tiles, or gives None if the loops cannot walk them as rows.

    They can if dense levels lead to one sparse level of dense tiles, or to a structured level.
    """
    sparse = [n for n, level in enumerate(layout) if not level.dense]
    if len(sparse) != 1 or not any(level.blocked for level in layout):
        return None
    (depth,) = sparse
    above, level, within = layout[:depth], layout[depth], layout[depth + 1 :]
    if level.structure:
        n_kept, width = level.structure
        grouped = above[-1].dimension == level.dimension
        if not grouped or any(outer.blocked for outer in above[:-1]):
            return None
        return Tiling(depth, 1, width, 0, 1, n_kept)
    if not level.contiguous or not all(inner.mod for inner in within):
        return None
    if any(outer.blocked for outer in above[:-1]) or any(item.mod for item in (*above, level)):
        return None
    height, width = (above[-1].floordiv or 1) if above else 1, level.floordiv or 1
    if within[-1].dimension == level.dimension:
        return Tiling(depth, height, width, width, 1, 0)
    return Tiling(depth, height, width, 1, height, 0)


def rows_layout(layout: Layout) -> Layout:
    """Gives the dense levels and the one tiled level that stand for a layout with a tiling."""
    *outer, last = dict.fromkeys(level.dimension for level in layout)
    return (*[Level(n, LevelType.DENSE) for n in outer], Level(last, LevelType.TILED))
