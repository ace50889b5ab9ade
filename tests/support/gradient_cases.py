"""Random calls for `co.grad`: small ones with a dense oracle, and large ones to count lanes in."""

import re
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import scipy.special
from smooth_expressions import EXTENTS, PICKS, SCALARS, SHAPES, random_lines

import coiterate as co

FORMATS = {
    2: ["csr", "csc", "coo", "dcsr", "bsr(2,2)", "compressed,dense", "unsorted"],
    3: ["csf", "coo", "compressed,compressed,dense"],
}
SPARSE = "ABT"
LARGE, ENTRIES_A_ROW = 1024, 3


class Call(NamedTuple):
    text: str
    names: dict  # the keywords
    wrt: tuple
    results: list  # each one's `Line`, which knows its dense values
    operands: dict  # also those that the text does not name


def _random_sparse(rng, shape):
    dense = rng.uniform(-1.5, 1.5, shape) * (rng.random(shape) < 0.55)
    format = rng.choice(FORMATS[len(shape)])
    if format != "unsorted":
        return co.astensor(dense, str(format))
    flipped = sp.csr_array(dense[:, ::-1])
    return co.astensor(sp.csr_array((flipped.data, 3 - flipped.indices, flipped.indptr), shape))


def _random_text(rng, seed):
    lines, results = random_lines(rng, 1 + seed % 4, hides=seed % 7 < 2)
    text = "; ".join(line.text for line in lines)
    returned = f"; return {', '.join(line.name for line in results)}"
    return text + returned * (len(results) > 1), results


def _call(text, results, operands, integers, extents):
    words = set(re.findall(r"\w+", text))
    names = operands | integers | {"expit": scipy.special.expit}
    # Only accesses with affine subscripts settle an extent, and not all of those settle k's.
    given = "ijk" if re.search(r"//|%|sort|==|i > j|abs", text) else "k"
    names |= {word: extents[word[0]] for word in words if re.fullmatch(rf"[{given}]\d?", word)}
    names = {name: value for name, value in names.items() if name in words}
    return Call(text, names, tuple(sorted(names.keys() & SHAPES.keys())), results, operands)


def small_call(rng, seed):
    """Draws a call on operands of a few entries, in any format."""
    text, results = _random_text(rng, seed)
    operands = {name: np.array(rng.uniform(-1.5, 1.5, shape)) for name, shape in SHAPES.items()}
    operands |= {name: _random_sparse(rng, SHAPES[name]) for name in SPARSE}
    for name in SPARSE if re.search("sort|median", text) else "":
        values = operands[name].values  # among three tied zeros, the middle one has no slope at all
        values[values == 0] = rng.uniform(-1.5, 1.5, (values == 0).sum())
    return _call(text, results, operands, SCALARS | {"c": PICKS}, EXTENTS)


def large_call(rng, seed):
    """Draws a call on operands whose dense size is hundreds of times their entries."""
    text, results = _random_text(rng, seed)
    operands = {}
    for name, small in SHAPES.items():
        shape = tuple(
            size if size < SCALARS["n"] else size - SCALARS["n"] + LARGE for size in small
        )
        if name in SPARSE:
            coords = [rng.integers(0, size, ENTRIES_A_ROW * LARGE) for size in shape]
            format = rng.choice(
                ["csr", "csc", "coo", "dcsr"] if len(shape) == 2 else ["csf", "coo"]
            )
            values = rng.uniform(-1.5, 1.5, ENTRIES_A_ROW * LARGE)
            operands[name] = co.from_coords(coords, values, shape, str(format)).copy()
        else:
            operands[name] = np.array(rng.uniform(-1.5, 1.5, shape))
    integers = SCALARS | {"n": LARGE, "c": rng.integers(0, LARGE, LARGE)}
    return _call(text, results, operands, integers, EXTENTS | {"i": LARGE, "j": LARGE})


def stored_values(tensor):
    """Gives the values of an array or a Tensor as a flat view."""
    return np.reshape(tensor.values if isinstance(tensor, co.Tensor) else tensor, -1)


def dense_arrays(operands):
    """Gives what a `Line` computes its values from."""
    arrays = {n: o.toarray() if isinstance(o, co.Tensor) else o for n, o in operands.items()}
    arrays["A?"] = np.zeros(SHAPES["A"], bool)
    arrays["A?"][tuple(operands["A"].to_coords()[0])] = True
    return arrays
