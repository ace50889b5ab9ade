"""The derivatives of random expressions agree with finite differences, and cost few lanes.

GRADIENT_CASES=START:STOP runs each test on those seeds.
"""

import os

import numpy as np
import pytest
from gradient_cases import dense_arrays, large_call, small_call, stored_values

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.autodiff.backward import Backward
from coiterate.base.settings import override
from coiterate.gradients import forward_of

STEP, LONG_STEP = 1e-6, 1e-4
MOST_LANES = 10  # of a backward pass, for each lane of the forward one and each stored value


def each_seed(count):
    limits = os.environ.get("GRADIENT_CASES", f"0:{count}").split(":")
    return pytest.mark.parametrize("seed", range(*map(int, limits)))


def settings_for(seed):
    return override(block=[2048, 4][seed // 4 % 2], forces_rewrites=seed % 5 == 0)


def differences(loss, operands, name):
    """Gives the slopes on both sides of each stored value."""
    values = stored_values(operands[name])
    slopes, middle = np.empty((2, len(values))), loss(dense_arrays(operands))
    for n, value in enumerate(values.copy()):
        for side, step in enumerate((STEP, -STEP)):
            values[n] = value + step
            slopes[side, n] = (loss(dense_arrays(operands)) - middle) / step
        values[n] = value
    return slopes


def random_weights(rng, line, arrays):
    """Gives weights on the three axes of a line's value, and a view in its result's shape."""
    shape = line.value(arrays).shape
    weights = rng.uniform(-1, 1, shape) * (rng.random(shape) < 0.8)
    return weights, weights.reshape([shape[axis] for axis in line.axes])


def weighted_loss(weights, results):
    def loss(arrays):
        return sum((w * line.value(arrays)).sum() for w, line in zip(weights, results, strict=True))

    return loss


@each_seed(160)
def test_a_gradient_is_the_slope(seed):
    rng = np.random.default_rng(seed)
    text, names, wrt, results, operands = small_call(rng, seed)
    pairs = [random_weights(rng, line, dense_arrays(operands)) for line in results]
    weights = [own for own, _ in pairs]
    given = [co.astensor(c, "coo") if c.ndim and rng.random() < 0.3 else c for _, c in pairs]
    if len(results) > 1 and rng.random() < 0.3:
        unused = rng.integers(len(results))
        weights[unused], given[unused] = 0, None
    with settings_for(seed):
        gradients = co.grad(text, wrt, tuple(given) if len(given) > 1 else given[0], **names)
    for name, gradient in zip(wrt, gradients, strict=True):
        slopes = differences(weighted_loss(weights, results), operands, name)
        smooth = np.isclose(*slopes, rtol=1e-3, atol=1e-4)  # a tie has two slopes
        found, expected = stored_values(gradient)[smooth], slopes.mean(0)[smooth]
        np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=f"{name}: {text}")


def mixed_difference(loss, variables, first, second, step):
    """Differentiates a loss along two directions, each of which moves all the variables."""
    before, total = [values.copy() for values in variables], 0
    for a, b in (1, 1), (1, -1), (-1, 1), (-1, -1):
        for values, old, u, v in zip(variables, before, first, second, strict=True):
            values[:] = old + step * (a * u + b * v)
        total += a * b * loss()
    for values, old in zip(variables, before, strict=True):
        values[:] = old
    return total / (4 * step**2)


def with_values(operand, values):
    if isinstance(operand, co.Tensor):
        return operand._with_values(values, operand.fill_value)
    return values.reshape(operand.shape)


@each_seed(48)
def test_a_second_derivative_is_the_curvature(seed):
    """Differentiates the gradients by the operands, and by the cotangents as forward mode does."""
    rng = np.random.default_rng(seed)
    text, names, wrt, results, operands = small_call(rng, seed)
    for name in wrt:  # a stored zero would tie with the absent ones
        values = stored_values(operands[name])
        values[values == 0] = rng.uniform(-1.5, 1.5, (values == 0).sum())
    weights, cotangents = zip(
        *[random_weights(rng, r, dense_arrays(operands)) for r in results], strict=True
    )
    variables = [stored_values(item) for item in (*map(operands.get, wrt), *cotangents)]
    first = [rng.uniform(-1, 1, len(values)) * (n < len(wrt)) for n, values in enumerate(variables)]
    second = [rng.uniform(-1, 1, len(values)) for values in variables]

    forward = forward_of(text, names)
    gradients = Backward(forward.recipes).reversed(wrt, [True] * len(results))
    both = (*wrt, *gradients.reversals[0].cotangents)
    again = gradients.reversed(both, [True] * len(wrt))
    given = forward.operands_in(names) | dict(zip(both[len(wrt) :], cotangents, strict=True))
    for name, seed_name, direction in zip(wrt, again.reversals[1].cotangents, first, strict=False):
        given[seed_name] = with_values(operands[name], direction)
    with settings_for(seed):
        derivatives = map(co.Tensor._wrap, forward.run(again, given))
    found = sum(stored_values(d) @ u for d, u in zip(derivatives, second, strict=True))

    def loss():
        return weighted_loss(weights, results)(dense_arrays(operands))

    # A kink within a step's reach shows as a curvature that depends on the step.
    for step in LONG_STEP, LONG_STEP / 8:
        near, far = (mixed_difference(loss, variables, first, second, s) for s in (step, 2 * step))
        if np.isclose(near, far, rtol=1e-3, atol=1e-4):
            assert np.isclose(found, near, rtol=2e-3, atol=2e-4), text
            return
    pytest.skip("the loss has a kink here")


def like_result(rng, result):
    """Draws a cotangent with a result's entries."""
    if not isinstance(result, co.Tensor):
        return rng.random(np.shape(result))
    coords, values = result.to_coords()
    return co.from_coords(coords, rng.random(len(values)), result.shape, result.format)


@each_seed(24)
def test_a_backward_pass_costs_what_the_forward_pass_does(seed):
    rng = np.random.default_rng(seed)
    text, names, wrt, results, _ = large_call(rng, seed)
    with co.config(threads=1):
        start = lanes_visited()
        made = co.compute(text, **names)
        forward = lanes_visited() - start
        cotangents = [like_result(rng, item) for item in (made if len(results) > 1 else [made])]
        start = lanes_visited()
        co.grad(text, wrt, tuple(cotangents) if len(results) > 1 else cotangents[0], **names)
        backward = lanes_visited() - start
    held = [*map(names.get, wrt), *cotangents, names.get("c", ())]
    assert backward <= MOST_LANES * (forward + sum(len(stored_values(x)) for x in held)), text
