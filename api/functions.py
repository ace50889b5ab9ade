"""The public functions that NumPy has under the same names."""

from typing import Any

from coiterate.numpy_ops.contractions import einsum_into
from coiterate.planner.formats.names import Format
from coiterate.tensor import Tensor


def einsum(subscripts: Any, /, *operands: Any, format: Format | str | None = None) -> Any:
    """`numpy.einsum`, with its broadcasting and dtypes, as one planned expression.

    `format` is the result's; without it, the result is of the kind that `compute` gives.
    """
    return Tensor._wrap(einsum_into((subscripts, *operands), format, None))
