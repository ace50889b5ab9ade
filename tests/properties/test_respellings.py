"""Equal contractions give equal values at about the same cost, however they are spelled.

RESPELLING_CASES sets the number of random cases, and RESPELLING_FIRST the first seed.
"""

import numpy as np
import pytest
from random_contractions import LANE_RATIO, Case, compute_counting_lanes
from seeded_runs import check_seeds, seeds_from_environment

import coiterate as co

N = 600
rng = np.random.default_rng(0)
HUB = np.where(rng.random((N, N)) < 4 / N, rng.random((N, N)) + 0.5, 0)
HUB[0] = HUB[:, 0] = 1  # vertex 0 touches every other
LENGTHS = np.where(HUB > 0, HUB, np.inf)
x, m, b = rng.random(N) + 0.5, rng.integers(2, size=N) * 1.0, np.arange(N) == 5
OPERANDS = {
    "H": co.astensor(HUB, "csr"),
    "B": co.astensor(HUB > 0, "csr"),
    "W": co.astensor(LENGTHS, "csr", fill_value=np.inf),
    "x": x,
    "m": m,
    "b": b,
}
PAIRS = {
    "nested min-plus": (
        "min(j, k, W[i,j] + W[j,k] + x[k])",
        "min(k, min(j, W[i,j] + W[j,k]) + x[k])",
        (LENGTHS + (LENGTHS + x).min(1)).min(1),
    ),
    "subtraction": (
        "min(j, k, W[i,j] + W[j,k] + (-x[k]))",
        "min(j, k, W[i,j] + W[j,k] - x[k])",
        (LENGTHS + (LENGTHS - x).min(1)).min(1),
    ),
    "nested any": (
        "any(j, k, B[i,j] & B[j,k] & b[k])",
        "any(k, any(j, B[i,j] & B[j,k]) & b[k])",
        HUB @ (HUB @ b) > 0,
    ),
    "sign": (
        "sum(j, k, (-H[i,j]) * H[j,k] * x[k])",
        "sum(j, k, -(H[i,j] * H[j,k]) * x[k])",
        -HUB @ (HUB @ x),
    ),
    "flipped where": (
        "sum(j, k, where(m[k] > 0, H[i,j] * H[j,k], 0))",
        "sum(j, k, where(m[k] <= 0, 0, H[i,j] * H[j,k]))",
        HUB @ (HUB @ m),
    ),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_both_spellings_of_a_chain_through_a_hub_are_linear(pair):
    *bodies, expected = PAIRS[pair]
    counts = []
    for body in bodies:
        operands = {name: held for name, held in OPERANDS.items() if f"{name}[" in body}
        found, lanes = compute_counting_lanes(f"y[i] = {body}", operands)
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)
        counts.append(lanes)
    assert max(counts) <= LANE_RATIO * min(counts)
    assert max(counts) < 12 * np.count_nonzero(HUB)


HARD_SEEDS = {
    "a triangle whose mask must filter a workspace": 43820,
    "a triangle that needs an unlikely order": 40600,
    "a signed triangle": 16721,
    "a condition that belongs in the first step": 19230,
    "a min-max whose only sparse factor hides no NaN of its own": 34000,
    "a signed chain through a marked array": 39001,
    "a condition that two nested loops could both apply": 40980,
    "a star of bools, whose branches gate one another": 27446,
}


@pytest.mark.parametrize("kind", HARD_SEEDS)
def test_plans_of_like_cost_are_chosen_alike(kind):
    Case(HARD_SEEDS[kind]).check()


def test_random_respellings_agree_in_values_and_lanes():
    check_seeds(Case, seeds_from_environment("RESPELLING", 600))
