"""Makes a peer of the loop that a user would write by hand."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from bench.field.samples import with_values
from bench.measure import Call


def compiled(
    loop: Callable[..., Any], *arguments: Any, then: Callable[[Any], Any] = lambda result: result
) -> Call:
    """Gives a call of `loop`, which Numba compiles now and does not run, as it may write in place.

    A CSR matrix is passed as three arguments: its starts, columns and values. `then` makes the
    loop's result into what a user would want, and is timed with it.
    """
    flat = []
    for item in arguments:
        flat += [item.indptr, item.indices, item.data] if sp.issparse(item) else [item]
    kernel = numba.njit(loop)
    kernel.compile(tuple(map(numba.typeof, flat)))
    return lambda: then(kernel(*flat))


def on_pattern(matrix: sp.csr_array) -> Callable[[Any], sp.csr_array]:
    """A `then` for a loop that gives a value for each entry of `matrix`."""
    return lambda values: with_values(matrix, values)


def as_csr(shape: tuple[int, int]) -> Callable[[Any], sp.csr_array]:
    """A `then` for a loop that gives values, columns and starts."""
    return lambda buffers: sp.csr_array(buffers, shape=shape)


compiled(lambda: np.zeros(1))  # Loads Numba's compiler once, not in every child.
