"""Comparisons of indices, index arrays and subscripts on the left agree with dense NumPy."""

import pytest
from random_relations import check_relations


@pytest.mark.parametrize("first", [0, 200, 400])
def test_random_relations_agree_with_dense_numpy(first):
    for seed in range(first, first + 200):
        check_relations(seed)
