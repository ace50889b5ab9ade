"""Comparisons of indices, index arrays and subscripts on the left agree with dense NumPy."""

import os

import pytest
from random_relations import check_relations

N_CASES = int(os.environ.get("RELATION_CASES", 600))


@pytest.mark.parametrize("first", range(0, N_CASES, 200))
def test_random_relations_agree_with_dense_numpy(first):
    for seed in range(first, first + 200):
        check_relations(seed)
