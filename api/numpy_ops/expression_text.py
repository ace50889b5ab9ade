"""What operators and einsum share to spell a NumPy operation as an expression, and run it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from coiterate.engine.calls import call
from coiterate.engine.keywords import Choices, recipe_for
from coiterate.engine.operands import PYTHON_NUMBERS
from coiterate.engine.recipe import Recipe
from coiterate.interop.adopt import adopt
from coiterate.planner.errors import ShapeError
from coiterate.planner.formats.levels import Layout
from coiterate.storage.tensor_data import TensorData

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
RESULT = "out"
AS_GIVEN = frozenset((np.ndarray, *PYTHON_NUMBERS))
READY = TensorData, np.number, np.bool_


class Statement(NamedTuple):
    recipe: Recipe
    names: tuple[str, ...]

    def run(self, operands: Iterable[Any], out: Any = None) -> Any:
        names = dict(zip(self.names, operands, strict=True))
        if out is not None:
            names[RESULT] = out
        return call(self.recipe, names)


def statement(
    indices: Sequence[str],
    body: str,
    n_operands: int,
    *,
    layout: Layout | None = None,
    extents: tuple[tuple[str, int], ...] = (),
    ufunc: np.ufunc | None = None,
) -> Statement:
    """In `body`, operands are named by `operand_name`, and `ufunc` is `f`."""
    functions = () if ufunc is None else (("f", ufunc),)
    choices = Choices(f"{access(RESULT, indices)} = {body}", layout, extents, functions)
    return Statement(recipe_for(choices), tuple(map(operand_name, range(n_operands))))


def operand_name(n: int) -> str:
    return f"x{n}"


def access(name: str, subscripts: Sequence[str]) -> str:
    return f"{name}[{','.join(subscripts)}]" if subscripts else name


def converted(text: str, given: DType, wanted: DType) -> str:
    return text if given == wanted else f"{wanted.type.__name__}({text})"


def accumulator(given: DType, out: Any, otherwise: DType) -> DType:
    """Give the dtype in which NumPy folds `given` values into `out`, if `out` can take it."""
    common = np.result_type(given, out.dtype)
    return common if np.can_cast(common, out.dtype, "same_kind") else otherwise


def numbered(prefix: str, n: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{k}" for k in range(n))


def weak_operand(obj: Any) -> Any:
    """Something with a shape and a dtype; or a Python number, which stays weakly typed."""
    return obj if type(obj) in AS_GIVEN or isinstance(obj, READY) else adopt(obj)


def typed_operand(obj: Any) -> Any:
    if type(obj) is np.ndarray and obj.dtype.kind in "biufc":
        return obj
    return adopt(obj)


def shape_of(operand: Any) -> Shape:
    return getattr(operand, "shape", ())


def out_shape(out: Any) -> Shape | None:
    if out is None:
        return None
    if not isinstance(out, np.ndarray | TensorData):
        raise TypeError(f"out must be a NumPy array or a Tensor, not {type(out).__name__}")
    return shape_of(out)


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """Unlike `numpy.broadcast_shapes`, takes shapes whose product passes 64 bits."""
    sizes = []
    for back in range(-max(map(len, shapes)), 0):
        found = {shape[back] for shape in shapes if len(shape) >= -back} - {1}
        if len(found) > 1:
            raise ShapeError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast")
        sizes.append(found.pop() if found else 1)
    return tuple(sizes)
