"""The public functions that NumPy has under the same names."""

import operator
from typing import Any

from numpy.typing import DTypeLike

from coiterate.array_ops.creation import identity_entries
from coiterate.base.metering import within_max_bytes
from coiterate.numpy_ops import contractions
from coiterate.planner.formats.names import Format, layout_of
from coiterate.storage.arrays import checked_shape
from coiterate.storage.convert import from_entries
from coiterate.tensor import Tensor, tensor_of


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    format: Format | str | None = None,
    dtype: DTypeLike | None = None,
    optimize: Any = False,
) -> Any:
    """Computes `numpy.einsum`, with its broadcasting and dtypes, as one planned expression.

    `format` is the result's; without it, the result is of the kind that `compute` gives.
    `optimize` changes nothing, since the planner always orders the products.
    """
    return Tensor._wrap(contractions.einsum(format, subscripts, *operands, dtype=dtype))


@within_max_bytes
def eye(
    n: int,
    m: int | None = None,
    k: int = 0,
    *,
    dtype: DTypeLike = float,
    format: Format | str = "csr",
) -> Tensor:
    """Makes an `n` by `m` matrix, square by default, with ones on diagonal `k`."""
    entries = identity_entries(checked_shape((n, n if m is None else m)), operator.index(k), dtype)
    zero = entries.values.dtype.type(0)
    return tensor_of(from_entries(entries, layout_of(format, 2), zero), zero)
