"""Selects rising coordinates of an inner dimension, such as some columns of a CSR matrix.

A gather would have to find and reorder the entries of each fiber. These keep their order, so one
pass drops the others, and a second renumbers the rest.
"""

from dataclasses import replace

import numpy as np

from coiterate.base.metering import within_max_bytes
from coiterate.numpy_ops.expression_text import access, numbered, statement
from coiterate.planner.formats.levels import Layout
from coiterate.storage.arrays import gather
from coiterate.storage.data import Array
from coiterate.storage.tensor_data import TensorData, data_of


def is_filter(tensor: TensorData, axis: int, chosen: Array, layout: Layout) -> bool:
    """Also asks that a table as long as the dimension be no larger than the tensor."""
    inner = any(level.dimension == axis and not level.dense for level in layout[1:])
    affordable = tensor.shape[axis] <= tensor._storage.values.size
    sparse = not all(level.dense for level in tensor._layout())
    return inner and sparse and affordable and bool((chosen[1:] > chosen[:-1]).all())


@within_max_bytes
def filtered(tensor: TensorData, axis: int, chosen: Array, layout: Layout) -> TensorData:
    wanted, indices = np.zeros(tensor.shape[axis], bool), numbered("i", tensor.ndim)
    wanted[chosen] = True
    body = f"where(x1[i{axis}], {access('x0', indices)}, x2)"
    kept = statement(indices, body, 3, layout=layout).run([tensor, wanted, tensor._fill])
    storage, depth = kept._storage, [level.dimension for level in layout].index(axis)
    levels = list(storage.levels)
    positions, column = levels[depth]
    levels[depth] = positions, gather(np.cumsum(wanted, dtype=column.dtype) - 1, column)
    shape = (*storage.shape[:axis], len(chosen), *storage.shape[axis + 1 :])
    return data_of(replace(storage, shape=shape, levels=tuple(levels)), tensor._fill)
