"""Seeded fuzzing of the format parser and `from_levels`. COITERATE_FUZZ sets the input count."""

import contextlib
import os
import pickle
import random
import re

import numpy as np
from storage_samples import RANKED_FORMATS, TWO_FOUR, assert_holds

import coiterate as co
from coiterate.planner.formats.names import layout_of, rank_of, spell

N_INPUTS = int(os.environ.get("COITERATE_FUZZ", "3000"))
TEXTS = [*(format for _, format in RANKED_FORMATS), TWO_FOUR, "() -> ()"]
WORDS = [
    *sorted({word for text in TEXTS for word in re.findall(r"\w+|->|\S", text)}),
    *("soa", "0", "-1", "1e3", "2147483648", "9" * 5000, "\0", "\n", "é", "²", "İ", "\ud800", "#"),
]
EXTREMES = [-1, 0, 1, 2**31 - 1, 2**31, -(2**31), 2**32, 2**63 - 1, -(2**63)]


def test_mutated_formats_parse_or_raise_a_format_error():
    n_parsed = 0
    for seed in range(N_INPUTS):
        rng = random.Random(seed)
        words = re.findall(r"\w+|->|.", rng.choice(TEXTS))
        for _ in range(rng.randint(1, 3)):
            at = rng.randint(0, len(words))
            new = rng.choice([[], [rng.choice(WORDS)], words[at:] * rng.choice([1, 40])])
            words[at : at + rng.randint(0, 2)] = new
        try:
            format = co.Format(text := "".join(words))
        except co.FormatError:
            continue
        n_parsed += 1
        assert co.Format(str(format)) == format == pickle.loads(pickle.dumps(format)), ascii(text)
        if not isinstance(layout := format._levels, str):
            assert layout_of(spell(layout), rank_of(layout)) == layout, ascii(text)
    assert n_parsed


def draw_format(rng):
    """Any sequence of levels that parses, however odd, and a shape that its blocks divide."""
    while True:
        shape, parts = [], []
        for name in "ijk"[: rng.randint(1, 3)]:
            block = rng.choice([0, 0, 0, 1, 2])
            shape.append(rng.choice([0, 1, 2, 2, 3, 3, 4, 4]) * (block or 1))
            parts += [f"{name} floordiv {block}", f"{name} mod {block}"] if block else [name]
        rng.shuffle(parts)
        kinds = ["dense", "batch", "compressed", "loose_compressed", "singleton"]
        kinds += [f"{kind}(nonunique)" for kind in kinds[2:]] + ["compressed(nonordered)"]
        levels = [f"{part} : {rng.choice(kinds)}" for part in parts]
        if parts[-1].endswith("mod 2") and rng.random() < 0.6:
            levels[-1] = f"{parts[-1]} : structured[{rng.randint(1, 2)}, 2]"
        text = f"({', '.join('ijk'[: len(shape)])}) -> ({', '.join(levels)})"
        with contextlib.suppress(co.FormatError):
            return text, layout_of(text, len(shape)), tuple(shape)


def size_of(level, shape):
    return level.mod or shape[level.dimension] // (level.floordiv or 1)


def draw_buffers(rng, layout, shape):
    """Lists of the right lengths, often in order. Unused slots hold nonsense."""
    levels, n, tidy = [], 1, rng.random() < 0.5
    for level in layout:
        size = size_of(level, shape)
        if level.dense:
            levels.append([None, None])
            n *= size
            continue
        fixed = level.structure[0] if level.structure else int(level.type == "singleton")
        loose, column, bounds = level.type == "loose_compressed", [], [None] * n
        for parent in rng.sample(range(n), n) if loose else range(n):
            column += [-7] * rng.randint(0, loose)
            fiber = rng.choices(range(size or 1), k=fixed or rng.randint(0, min(size, 3)))
            fiber = sorted(fiber if fixed else set(fiber)) if tidy else fiber
            bounds[parent] = len(column), len(column) + len(fiber)
            column += fiber
        pairs = [bound for pair in bounds for bound in pair]
        levels.append([None if fixed else pairs if loose else [0, *pairs[1::2]], column])
        n = len(column)
    return levels, [rng.randint(0, 9) for _ in range(n)]


def mutate(rng, levels, values):
    pair, side = rng.choice(levels), rng.randrange(2)
    target = values if rng.random() < 0.1 else pair[side]
    if target is None or rng.random() < 0.03:
        pair[side] = [0] if pair[side] is None and rng.random() < 0.1 else None
    elif not target or rng.random() < 0.1:
        target.append(rng.randint(0, 3))
    elif target is values or rng.random() < 0.1:
        target.pop()
    else:
        at = rng.randrange(len(target))
        near = [max(target[at] - 1, -9), min(target[at] + 1, 99), rng.choice(target)]
        target[at] = rng.choice(rng.choice([near, near, EXTREMES]))


def fibers_of(level, size, positions, column, n_parents, parents):
    """Each used parent's slots, by the documented rules; None if they are broken."""
    wanted = (level.type in ("compressed", "loose_compressed"), not level.dense)
    if (positions is not None, column is not None) != wanted:
        return None
    if positions is None:
        width = size if level.dense else level.structure[0] if level.structure else 1
        fits = level.dense or len(column) == n_parents * width
        return [range(p * width, (p + 1) * width) for p in parents] if fits else None
    loose = level.type == "loose_compressed"
    if len(positions) != (2 * n_parents if loose else n_parents + 1):
        return None
    fibers = [range(*positions[p * (1 + loose) :][:2]) for p in parents]
    if not all(0 <= fiber.start <= fiber.stop <= len(column) for fiber in fibers):
        return None
    slots = [slot for fiber in fibers for slot in fiber]
    return fibers if len(set(slots)) == len(slots) else None


def decode(layout, shape, levels, values):
    """The dense array that the buffers stand for, or None if they are invalid."""
    used, n, under_loose = {0: (0,) * len(shape)}, 1, False
    for level, (positions, column) in zip(layout, levels, strict=True):
        size = size_of(level, shape)
        if (fibers := fibers_of(level, size, positions, column, n, used)) is None:
            return None
        under_loose |= level.type == "loose_compressed"
        whole = level.type == "compressed" and not under_loose
        if whole and (positions[0], positions[-1]) != (0, len(column)):
            return None
        below = {}
        for fiber, place in zip(fibers, used.values(), strict=True):
            for slot in fiber:
                if not 0 <= (own := slot - fiber.start if level.dense else column[slot]) < size:
                    return None
                moved = list(place)
                moved[level.dimension] += own * (level.floordiv or 1)
                below[slot] = tuple(moved)
        used, n = below, n * size if level.dense else len(column)
    if len(values) != n:
        return None
    dense = np.zeros(shape, np.int64)
    for slot, place in used.items():
        dense[place] += values[slot]
    return dense


def disguised(rng, items):
    """The numbers in some width, byte order, stride and alignment."""
    if items is None:
        return None
    dtype = np.dtype(rng.choice(["i4", "i4", "i8", "i8", ">i4", ">i8", "i2", "u1", "u8"]))
    if not all(np.iinfo(dtype).min <= item <= np.iinfo(dtype).max for item in items):
        dtype = np.dtype("i8")
    array = np.array(items, dtype)
    form = rng.randrange(8)
    if form == 0:
        return np.frombuffer(b"\0" + array.tobytes(), dtype, offset=1)
    return array.repeat(2)[::2] if form == 1 else items if form == 2 else array


def test_mutated_levels_are_read_right_or_raise_a_format_error():
    n_accepted = 0
    for seed in range(N_INPUTS):
        rng = random.Random(seed)
        text, layout, shape = draw_format(rng)
        levels, values = draw_buffers(rng, layout, shape)
        for _ in range(rng.choice([0, 1, 1, 2])):
            mutate(rng, levels, values)
        expected = decode(layout, shape, levels, values)
        given = [[disguised(rng, part) for part in pair] for pair in levels]
        try:
            tensor = co.from_levels(text, shape, given, np.array(values, np.int64))
        except co.FormatError as error:
            assert expected is None, (seed, error)
            continue
        assert expected is not None, seed
        n_accepted += 1
        key = tuple(slice(rng.choice([None, 1]), None, rng.choice([1, 2, -1])) for _ in shape)
        assert np.array_equal(tensor.toarray(), expected), seed
        assert np.array_equal(pickle.loads(pickle.dumps(tensor[key])).toarray(), expected[key]), (
            seed
        )
        assert_holds(tensor.asformat("csf"), expected)
        try:
            copy = tensor.copy()
        except co.FormatError as error:  # merging fibers may overfill one, or leave it empty
            assert re.search("is a singleton|entries a group", str(error)), seed
        else:
            assert_holds(copy, expected)
    assert N_INPUTS // 5 < n_accepted < N_INPUTS
