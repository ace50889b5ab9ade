"""Draws slices, pads and transposes, each of a Tensor and of its dense twin."""

import numpy as np

import coiterate as co


def draw_item(rng, size):
    if size and rng.random() < 0.15:
        return rng.randrange(-size, size)
    start, stop = (rng.choice([None, None, rng.randint(-size - 2, size + 2)]) for _ in range(2))
    return slice(start, stop, rng.choice([None, 1, 2, 3, -1, -2, 50]))


def draw_view(rng, tensor, dense):
    kind = rng.choice(["index", "index", "pad", "transpose"])
    if kind == "index":
        key = (*(draw_item(rng, size) for size in dense.shape), ...)
        return tensor[key], dense[key]
    if kind == "pad" and dense.ndim:
        widths = [(rng.randint(0, 3), rng.randint(0, 2)) for _ in dense.shape]
        return co.pad(tensor, widths), np.pad(dense, widths, constant_values=tensor.fill_value)
    axes = rng.sample(range(dense.ndim), dense.ndim)
    return tensor.transpose(axes), dense.transpose(axes)
