"""The property test's cases are what they claim to be, before any plan runs on them."""

import numpy as np
import pytest
import random_cases

import coiterate as co


@pytest.mark.parametrize("tier", random_cases.TIERS)
def test_printed_operands_hold_the_values_and_entries_that_the_oracle_is_given(tier):
    for seed in random_cases.seeds(0, 60, tier):
        case, names = random_cases.draw(seed), {}
        assert case.script() == random_cases.draw(seed).script()
        exec(case.script().removesuffix(case.call_code), names)
        for operand in (operand for operand in case.operands if np.ndim(operand.dense)):
            tensor, note = co.astensor(names[operand.name]), f"seed {seed}: {operand.code}"
            np.testing.assert_array_equal(tensor.toarray(), operand.dense, note, strict=True)
            if operand.stored is not None:
                stored = np.zeros(tensor.shape, bool)
                stored[tuple(tensor.to_coords()[0])] = True
                np.testing.assert_array_equal(stored, operand.stored, note)
