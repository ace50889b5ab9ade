"""The driver visits exactly the coordinates that `plan.cases` admits.

A sparse result stores whatever was computed, zeros included, so its coordinates are the visits.
"""

import random

import numpy as np
import pytest

import coiterate as co
from coiterate.base.settings import override

# The left side, the index, the result's format, and each kind of operand: its subscripts, its
# format, and whether its level for the index is sparse.
LOOPS = {
    "vectors": ("i", "i", "compressed", [("i", "compressed", True)] * 4 + [("i", "dense", False)]),
    "columns": (
        "ij",
        "j",
        "dcsr",
        [
            ("ij", "csr", True),
            ("ij", "dcsr", True),
            ("ij", "coo", True),
            ("j", "compressed", True),
            ("ij", "dense", False),
        ],
    ),
    "rows": (
        "ij",
        "i",
        "compressed,dense",
        [("ij", "compressed,dense", True), ("i", "compressed", True)] * 2
        + [("ij", "dense", False)],
    ),
}


def formula(rng, accesses, n_leaves):
    """A random sum of products, and its lattice by the textbook rules."""
    if n_leaves == 1:
        text, sparse = rng.choice(accesses)
        return text, {frozenset([text] * sparse)}
    n_left = rng.randint(1, n_leaves - 1)
    (a, left), (b, right) = (formula(rng, accesses, n) for n in (n_left, n_leaves - n_left))
    both = {x | y for x in left for y in right}
    symbol = rng.choice("+-**")
    return f"({a} {symbol} {b})", both if symbol == "*" else both | left | right


@pytest.mark.parametrize("loop", LOOPS)
def test_stored_coordinates_are_those_that_some_case_admits(loop):
    left, index, result_format, kinds = LOOPS[loop]
    for seed in range(80):
        rng, generator = random.Random(seed), np.random.default_rng(seed)
        extents = {k: rng.choice([1, 5, 12, 40]) for k in left}
        operands, present, accesses = {}, {}, []
        for name in "ABCDE":
            indices, spelling, sparse = rng.choice(kinds) if name != "A" else kinds[0]
            shape = [extents[k] for k in indices]
            mask = generator.random(shape) < rng.choice([0, 0.1, 0.5, 0.9])
            if spelling == "compressed,dense":
                mask[:] = mask[:, :1]
            # Stored zeros tell a visit from a value.
            values = generator.integers(0, 3, mask.sum()).astype(float)
            operands[name] = co.from_coords(
                np.array(mask.nonzero()), values, tuple(shape), spelling
            )
            text = f"{name}[{','.join(indices)}]"
            present[text] = mask.reshape([extents[k] if k in indices else 1 for k in left])
            accesses.append((text, sparse))
        body, lattice = formula(rng, accesses, rng.randint(1, 6))
        text = f"R[{','.join(left)}] = {body}"
        operands = {name: operand for name, operand in operands.items() if name in body}
        with override(block=rng.choice([2, 3, 7, 2048])):
            plan = co.plan(text, R=result_format, **operands, **extents)
            result = plan(**operands)

        cases = list(plan.cases(index))
        assert len(cases) == len(lattice) and set(cases) == lattice, (seed, text)
        assert not any(a < b for n, a in enumerate(cases) for b in cases[n:]), (seed, text)
        admitted, visited = np.zeros(result.shape, bool), np.zeros(result.shape, bool)
        for case in cases:
            holds = np.ones(result.shape, bool)
            if not case:  # where no sparse operand has an entry, only a 0 is left out
                holds = result.toarray() != 0
                holds |= holds.any(-1, keepdims=True) & (loop == "rows")
            for access in case:
                holds &= present[access]
            admitted |= holds
        visited[tuple(result.to_coords()[0])] = True
        np.testing.assert_array_equal(visited, admitted, f"seed {seed}: {text}")
