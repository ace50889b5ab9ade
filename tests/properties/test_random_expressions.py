"""A quick share of the property test; campaign.py runs long ones."""

import os

import campaign
import pytest
from random_cases import seeds

N_CASES = {"a": 450, "b": 450, "c": 900, "d": 1200}
SHARE = float(os.environ.get("EXPRESSIONS_SHARE", 1))  # an emulator runs only some of them


@pytest.mark.parametrize("tier", N_CASES)
def test_random_expressions_agree_with_dense_numpy(tier):
    outcomes = map(campaign.attempt, seeds(0, int(SHARE * N_CASES[tier]), tier))
    if failures := [found for found in outcomes if found]:
        pytest.fail(campaign.report(failures), pytrace=False)


@pytest.mark.parametrize("tier", N_CASES)
def test_bound_plans_agree_with_unbound_ones(tier):
    count = int(SHARE * N_CASES[tier]) // 4
    outcomes = (campaign.attempt(seed, binds=True) for seed in seeds(0, count, tier))
    if failures := [found for found in outcomes if found]:
        pytest.fail(campaign.report(failures), pytrace=False)
