"""What follows from a layout alone: its sizes, its groups of levels, and its views' layouts."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from coiterate.planner.errors import FormatError
from coiterate.planner.formats.levels import Axis, Layout, Level, LevelType
from coiterate.planner.formats.names import format_of


@lru_cache(maxsize=256)
def is_array(layout: Layout) -> bool:
    """Tells whether every level is dense and unblocked, so that the values are one NumPy array."""
    return all(level.dense and not level.blocked for level in layout)


def dense_levels(dimensions: Iterable[int]) -> Layout:
    """Makes a dense level for each dimension, in the order given."""
    return tuple(Level(n, LevelType.DENSE) for n in dimensions)


def compressed_levels(dimensions: Sequence[int], n_dense: int = 0) -> Layout:
    """Makes a level for each dimension: `n_dense` dense ones, and then compressed ones."""
    rest = [Level(n, LevelType.COMPRESSED) for n in dimensions[n_dense:]]
    return (*dense_levels(dimensions[:n_dense]), *rest)


def level_sizes(layout: Layout, shape: Sequence[int]) -> list[int]:
    """Gives how many coordinates each level spans. Refuses blocks that do not divide the shape."""
    for level in layout:
        if level.mod and shape[level.dimension] % level.mod:
            raise FormatError(
                f"format '{format_of(layout)}' has blocks of {level.mod} along dimension "
                f"{level.dimension}, which do not divide its size, {shape[level.dimension]}"
            )
    return [level.mod or shape[level.dimension] // (level.floordiv or 1) for level in layout]


@lru_cache(maxsize=512)
def level_groups(layout: Layout) -> tuple[range, ...]:
    """Groups the levels that share positions: a sparse one with the singletons after it.

    COO is one group, and each level of CSR is a group of its own.
    """
    starts = [
        depth
        for depth, level in enumerate(layout)
        if not level.singleton or layout[depth - 1].dense
    ]
    return tuple(map(range, starts, [*starts[1:], len(layout)]))


def key_length(group: Layout) -> int:
    """Counts the levels of a group that tell its positions apart: up to the first unique one."""
    return next((n + 1 for n, level in enumerate(group) if level.unique), len(group))


def relabel(layout: Layout, dimensions: Sequence[int]) -> Layout:
    """Gives the layout in which the old dimension `dimensions[n]` is called `n`."""
    return tuple(level._replace(dimension=dimensions.index(level.dimension)) for level in layout)


def view_layout(layout: Layout, axes: Sequence[Axis]) -> Layout:
    """Gives the layout nearest to the stored one that can hold any view with these axes."""
    if any(
        level.structure or (level.mod and axes[level.dimension].size % level.mod)
        for level in layout
    ) or any(level.blocked and axes[level.dimension].dropped for level in layout):
        layout = _without_blocks(layout)
    levels: list[Level] = []
    for group in level_groups(layout):
        members = layout[group.start : group.stop]
        kept = [level for level in members if not axes[level.dimension].dropped]
        if members[0].singleton:  # a view may leave a parent with no child
            levels += [level._replace(type=LevelType.COMPRESSED, unique=True) for level in kept]
        elif len(kept) == len(members):
            levels += kept
        else:
            levels += [
                level._replace(type=level.type if n else members[0].type, unique=n == len(kept) - 1)
                for n, level in enumerate(kept)
            ]
    return relabel(tuple(levels), [n for n, axis in enumerate(axes) if not axis.dropped])


def _without_blocks(layout: Layout) -> Layout:
    """Gives each dimension one level, which is compressed if any of its levels was sparse."""
    dimensions = list(dict.fromkeys(level.dimension for level in layout))
    sparse = {level.dimension for level in layout if not level.dense}
    return tuple(
        Level(n, LevelType.COMPRESSED if n in sparse else LevelType.DENSE) for n in dimensions
    )
