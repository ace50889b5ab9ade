"""Random formats, and a reading of their layout that is independent of the package's."""

from typing import NamedTuple

import numpy as np


class Level(NamedTuple):
    dimension: int
    type: str
    properties: tuple[str, ...] = ()
    floordiv: int = 0
    mod: int = 0

    @property
    def dense(self):
        return self.type in ("dense", "batch")

    @property
    def structured(self):
        return self.type == "structured"

    def size(self, shape):
        return self.mod or shape[self.dimension] // (self.floordiv or 1)

    def coordinates(self, coords):
        whole = coords[self.dimension]
        return whole % self.mod if self.mod else whole // (self.floordiv or 1)

    def __str__(self):
        if self.structured:
            return f"structured[{self.mod // 2}, {self.mod}]"
        return self.type + (f"({', '.join(self.properties)})" if self.properties else "")


CSR = (Level(0, "dense"), Level(1, "compressed"))
CSC = (Level(1, "dense"), Level(0, "compressed"))


def coo(rank):
    types = ["compressed"] + ["singleton"] * (rank - 1)
    return tuple(Level(d, types[d], ("nonunique",) * (d < rank - 1)) for d in range(rank))


def bsr(rows, columns):
    return (
        Level(0, "dense", floordiv=rows),
        Level(1, "compressed", floordiv=columns),
        Level(0, "dense", mod=rows),
        Level(1, "dense", mod=columns),
    )


def spell(layout):
    if layout in (CSR, CSC):
        return "csr" if layout == CSR else "csc"
    if [level.dimension for level in layout] == list(range(len(layout))):
        return ",".join(map(str, layout))
    parts = []
    for level in layout:
        block = f" floordiv {level.floordiv}" if level.floordiv else ""
        block = f" mod {level.mod}" if level.mod else block
        parts.append(f"d{level.dimension}{block} : {level}")
    names = sorted({f"d{level.dimension}" for level in layout})
    return f"({', '.join(names)}) -> ({', '.join(parts)})"


def divisor(rng, size):
    return rng.choice([n for n in (2, 3, 4, 5) if size % n == 0] or [1])


def draw_layout(rng, shape, every_type):
    """Dense and compressed levels in any order; with `every_type`, the other levels too."""
    rank = len(shape)
    style = rng.choice(
        ["plain", "mixed", "mixed", "coo", "blocks", "structured"] if every_type else ["plain"]
    )
    if style == "plain" and rank == 2 and rng.random() < 0.5:
        return rng.choice([CSR, CSR, CSC])
    if style == "coo" and rng.random() < 0.6:
        return coo(rank)
    if style == "blocks" and rank == 2 and rng.random() < 0.5:
        return bsr(divisor(rng, shape[0]), divisor(rng, shape[1]))
    order = list(range(rank)) if rng.random() < 0.5 else rng.sample(range(rank), rank)
    levels = [Level(d, rng.choice(["dense", "compressed", "compressed"])) for d in order]
    if style == "structured" and shape[order[-1]] % 2 == 0:
        group = 2 if shape[order[-1]] % 4 else 4
        return (
            *(Level(d, "dense") for d in order[:-1]),
            Level(order[-1], "dense", floordiv=group),
            Level(order[-1], "structured", mod=group),
        )
    if style == "blocks":
        for n in rng.sample(range(rank), rng.randint(1, rank)):
            block = divisor(rng, shape[order[n]])
            levels[n] = levels[n]._replace(floordiv=block)
            levels.append(Level(order[n], rng.choice(["dense"] * 3 + ["compressed"]), mod=block))
    elif style != "plain":
        vary_types(rng, levels, style == "coo" or rng.random() < 0.3)
    return tuple(levels)


def vary_types(rng, levels, with_run):
    rank = len(levels)
    if with_run:
        first = rng.randrange(max(rank - 1, 1))
        last = rng.randint(min(first + 1, rank - 1), rank - 1)
        for n in range(first, last + 1):
            repeats = n < last or (n == rank - 1 and (n == first or rng.random() < 0.4))
            kind = "compressed" if n == first else "singleton"
            levels[n] = Level(levels[n].dimension, kind, ("nonunique",) * repeats)
    shuffled = False
    for n, level in enumerate(levels):
        if level.type == "dense" and n == 0 and rank > 1 and rng.random() < 0.4:
            level = level._replace(type="batch")
        if level.type == "compressed":
            shuffled = rng.random() < 0.25
            if rng.random() < 0.35:
                level = level._replace(type="loose_compressed")
        if shuffled and not level.dense:
            level = level._replace(properties=(*level.properties, "nonordered"))
        levels[n] = level


def n_carrying(layout):
    """How many levels there are, trailing dense ones aside."""
    return max((n + 1 for n, level in enumerate(layout) if not level.dense), default=0)


def prefix_keys(layout, shape):
    """For each entry of the shape, a number for its coordinates in these levels."""
    coords = np.indices(shape, sparse=True)
    keys = np.zeros(shape, np.int64)
    for level in layout:
        keys = keys * level.size(shape) + level.coordinates(coords)
    return keys


def slots(layout, mask):
    """What the format stores in order to hold these entries: whole blocks and dense levels."""
    n = n_carrying(layout)
    if n == len(layout):
        return mask
    if n == 0:
        return np.ones_like(mask)
    keys = prefix_keys(layout[:n], mask.shape)
    return np.bincount(keys[mask], minlength=mask.size)[keys] > 0


def fits_groups(layout, mask):
    """Whether no group of a structured level would hold too many entries."""
    counts = np.bincount(prefix_keys(layout[:-1], mask.shape)[mask])
    return counts.max(initial=0) <= layout[-1].mod // 2


def full_groups(random, layout, shape):
    """A mask with exactly the entries that each group of a structured level must have."""
    group = layout[-1].mod
    keys = prefix_keys(layout[:-1], shape).ravel()
    mask = np.zeros(keys.size, bool)
    mask[np.argsort(keys + random.random(keys.size)).reshape(-1, group)[:, : group // 2]] = True
    return mask.reshape(shape)


def encode(random, layout, shape, coords, values):
    """The buffers that `from_levels` takes. Duplicates need a last level that is nonunique."""
    parents, n_parents, levels = np.zeros(len(values), np.int64), 1, []
    for n, level in enumerate(layout):
        size, own = level.size(shape), level.coordinates(coords)
        if level.dense:
            parents, n_parents = parents * size + own, n_parents * size
            levels.append((None, None))
            continue
        positions = None
        if level.type != "singleton":
            keys, last = parents * size + own, level
            for last in run_below(layout, n):
                keys = keys * last.size(shape) + last.coordinates(coords)
            if "nonunique" in last.properties:
                keys = keys * len(values) + np.arange(len(values))
            positions, parents, n_parents = place(random, level, keys, parents, n_parents)
        coordinates = np.full(n_parents, -7)  # a loose level's unused slots hold nonsense
        coordinates[parents] = own
        levels.append((None if level.structured else positions, coordinates))
    stored = np.full(n_parents, 99).astype(values.dtype)
    stored[parents] = values
    return levels, stored


def run_below(layout, n):
    for level in layout[n + 1 :]:
        if level.type != "singleton":
            return
        yield level


def place(random, level, keys, parents, n_parents):
    """Give each distinct key a slot: the level's positions, each entry's slot, the slot count."""
    _, first, slot = np.unique(keys, return_index=True, return_inverse=True)
    owners = parents[first]
    if "nonordered" in level.properties:
        slot = np.argsort(np.argsort(owners + random.random(len(owners))))[slot]
    counts = np.bincount(owners, minlength=n_parents)
    ends = np.cumsum(counts)
    if level.type != "loose_compressed":
        return np.concatenate([[0], ends]), slot, len(first)
    shifts = np.cumsum(random.integers(0, 3, n_parents))
    highs = ends + shifts
    pairs = np.stack([highs - counts, highs], axis=1).ravel()
    return pairs, slot + shifts[parents], int(highs.max(initial=0))
