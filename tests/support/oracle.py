"""The language's rules on dense NumPy arrays, in which each index owns one broadcast axis.

It shares no code with the planner, and must not.
"""

import ast
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Operand = tuple[Array | complex, NDArray[np.bool_] | None]
# The coefficient of each index, and the constant. Any other subscript has its indices, and None.
Affine = tuple[dict[str, int], int | None]

OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power,
    ast.BitAnd: np.bitwise_and, ast.BitOr: np.bitwise_or, ast.BitXor: np.bitwise_xor,
    ast.LShift: np.left_shift, ast.RShift: np.right_shift, ast.Invert: np.invert,
    ast.USub: np.negative, ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less,
    ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
}  # fmt: skip
REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum,
    "any": np.logical_or, "all": np.logical_and,
}  # fmt: skip
SORTS = ("sort", "argsort")
BINDERS = (
    *REDUCTIONS, *SORTS, "reduce", "mean", "var", "std", "logsumexp", "median", "argmax", "argmin",
)  # fmt: skip


class Value(NamedTuple):
    data: Any  # an array on the grid, or a Python number for a (weakly typed) literal
    absent: Any = None  # true where no stored entry contributed; None if nothing is sparse

    @property
    def literal(self) -> bool:
        return type(self.data) in (bool, int, float, complex)

    @property
    def constant(self) -> bool:
        return self.absent is None and np.ndim(self.data) == 0

    @property
    def absent_zero(self) -> Any:
        return np.False_ if self.absent is None else self.absent & (self.data == 0)


def affine(node: ast.expr, scalars: Mapping[str, int]) -> Affine:
    """The form of a subscript, once the integer scalars are put in."""
    match node:
        case ast.Name(id=name):
            return ({}, scalars[name]) if name in scalars else ({name: 1}, 0)
        case ast.Constant(value=int(number)):
            return {}, number
        case ast.Subscript():
            return {index: 1 for scales, _ in access(node, scalars)[1] for index in scales}, None
        case ast.UnaryOp(op=ast.USub()):
            return affine(ast.BinOp(ast.Constant(0), ast.Sub(), node.operand), scalars)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() | ast.Mod()):
            (a, m), (b, n) = affine(node.left, scalars), affine(node.right, scalars)
        case _:
            raise ValueError(f"{ast.unparse(node)} is not a subscript")
    if m is not None and n is not None:
        if not (a or b):
            return {}, int(OPERATORS[type(node.op)](m, n))
        if isinstance(node.op, ast.Add | ast.Sub):
            sign = 1 if isinstance(node.op, ast.Add) else -1
            return {k: c for k in a | b if (c := a.get(k, 0) + sign * b.get(k, 0))}, m + sign * n
        if isinstance(node.op, ast.Mult) and not (a and b):
            return {k: c for k in a | b if (c := a.get(k, 0) * n + b.get(k, 0) * m)}, m * n
    return dict.fromkeys(a | b, 1), None


def subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def access(node: ast.expr, scalars: Mapping[str, int] | None = None) -> tuple[str, list[Affine]]:
    match node:
        case ast.Name(id=name):
            return name, []
        case ast.Subscript(value=ast.Name(id=name)):
            return name, [affine(subscript, scalars or {}) for subscript in subscripts(node)]
    raise ValueError(f"{ast.unparse(node)} is not an access")


def alone(form: Affine) -> str | None:
    return next(iter(form[0])) if list(form[0].values()) == [1] and form[1] == 0 else None


def single_access(node: ast.expr) -> bool:
    """An access or bare name, under at most one function or power."""
    match node:
        case ast.Call(args=[inner]):
            node = inner
        case ast.BinOp(
            op=ast.Pow(), right=ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant())
        ):
            node = node.left
    return isinstance(node, ast.Subscript | ast.Name)


def span(form: Affine, extents: Mapping[str, int]) -> tuple[int, int]:
    """The least and greatest value of a subscript; indices without an extent stay at 0."""
    ends = [c * max(extents.get(k, 1) - 1, 0) for k, c in form[0].items()]
    return form[1] + sum(min(e, 0) for e in ends), form[1] + sum(max(e, 0) for e in ends)


def infer_extents(uses: list[tuple[Affine, int]], given: Mapping[str, int]) -> dict[str, int]:
    """Extents from (subscript, dimension size) pairs; the largest choice must be unique."""
    known, uses = dict(given), [(form, size) for form, size in uses if form[1] is not None]
    for form, size in uses:
        if (index := alone(form)) and index not in given and known.setdefault(index, size) != size:
            raise ValueError(f"index {index} has extents {known[index]} and {size}")
    largest: dict[str, int] = {}
    for form, size in uses:
        low, high = span(form, known)
        if (low < 0 or high >= size) and all(known.get(k, 1) for k in form[0]):
            raise ValueError(f"no extents of {sorted(form[0])} keep a subscript in bounds")
        for index, c in form[0].items():
            if index not in known:
                room = max((size - 1 - high if c > 0 else low) // abs(c) + 1, 0)
                largest[index] = min(room, largest.get(index, room))
    known |= largest
    for form, size in uses:
        low, high = span(form, known)
        if (low < 0 or high >= size) and all(known[k] for k in form[0]):
            raise ValueError(f"the extents of {sorted(form[0].keys() & largest)} are ambiguous")
    return known


def apply(function: Any, *args: Value) -> Value:
    """An elementwise function, under the absent-zero rule."""
    data = function(*(arg.data for arg in args))
    if function is np.power and data.dtype.kind == "f" and np.array_equal(args[1].data, 2):
        # `x**2` is a square, but NumPy 2.0's `power` may round otherwise under AVX-512.
        data = np.square(args[0].data, dtype=data.dtype)
    if all(arg.absent is None for arg in args):
        return Value(data)
    masks = [np.False_ if a.absent is None else a.absent for a in args if not a.constant]
    zero = np.False_
    if function is np.multiply:
        zero = args[0].absent_zero | args[1].absent_zero
    elif function in (np.divide, np.floor_divide):
        zero = args[0].absent_zero
    data, none_present = np.where(zero, np.zeros_like(data), data), reduce(np.logical_and, masks)
    gone = zero
    for n, arg in enumerate(args if function in (np.add, np.subtract) else ()):
        if arg.absent is not None and arg.data.dtype.kind == "f":
            infinite = arg.absent & np.isinf(arg.data) & ~none_present
            own = -arg.data if n and function is np.subtract else arg.data
            data, gone = np.where(infinite, own, data), gone | infinite
    return Value(data, none_present | gone)


def where(condition: Value, *branches: Value) -> Value:
    data = np.where(condition.data, branches[0].data, branches[1].data)
    if all(arg.absent is None for arg in (condition, *branches)):
        return Value(data)
    first, second = (b.constant if b.absent is None else b.absent for b in branches)
    return Value(data, np.where(condition.data, first, second))


def bound_names(node: ast.AST) -> set[str]:
    """The indices that a node reduces over, if it is a reduction."""
    if not isinstance(node, ast.Call) or (name := ast.unparse(node.func)) not in BINDERS:
        return set()
    indices = node.args[:1] if name in SORTS else node.args[name == "reduce" : -1]
    return set(map(ast.unparse, indices))


def free_names(node: ast.AST) -> set[str]:
    """The names under a node that no reduction there binds."""
    if bound := bound_names(node):
        return set().union(*map(free_names, node.args)) - bound
    if isinstance(node, ast.Name):
        return {node.id}
    return set().union(*map(free_names, ast.iter_child_nodes(node)))


def summable(node: ast.expr, index: str) -> bool:
    """Whether an implicit sum over the index has only one reading."""
    if index not in free_names(node) or single_access(node):
        return True
    match node:
        case ast.UnaryOp(op=ast.USub()):
            return summable(node.operand, index)
        case ast.BinOp(op=ast.Mult()):
            return summable(node.left, index) and summable(node.right, index)
        case ast.BinOp(op=ast.Div()):
            plain = index not in free_names(node.right) or single_access(node.right)
            return plain and summable(node.left, index)
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            sides = (node.left, node.right)
            return all(index in free_names(side) and summable(side, index) for side in sides)
    return False


class Grid:
    """The indices of one statement, each with an axis of its own."""

    def __init__(self, extents: Mapping[str, int]):
        self.extents = extents
        ranges = np.ix_(*(np.arange(n, dtype=np.int64) for n in extents.values()))
        self.coordinates = dict(zip(extents, ranges, strict=True))

    def axis(self, index: str) -> int:
        return list(self.extents).index(index)

    def spread(self, array: Any, indices: Sequence[str]) -> Array:
        """The array, broadcast along the axes of these indices."""
        return np.broadcast_arrays(array, *(self.coordinates[index] for index in indices))[0]

    def arranged(self, array: Any, indices: Sequence[str]) -> Array:
        """The array with a dimension for each of these indices, and for no other."""
        whole = np.broadcast_to(array, [n if k in indices else 1 for k, n in self.extents.items()])
        moved = np.moveaxis(whole, [*map(self.axis, indices)], range(len(indices)))
        return moved.reshape([self.extents[index] for index in indices]).copy()

    def fold(self, function: np.ufunc, indices: Sequence[str], body: Value) -> Value:
        axes = tuple(map(self.axis, indices))
        data, zero, absent = np.broadcast_arrays(
            self.spread(body.data, indices),
            body.absent_zero,
            False if body.absent is None else body.absent,
        )
        data = function.reduce(data, axes, keepdims=True)
        if body.absent is None:
            return Value(data)
        gone = zero.any(axes, keepdims=True) & (function is np.multiply)
        empty = absent.all(axes, keepdims=True) | gone
        return Value(np.where(gone, np.zeros_like(data), data), empty)

    def select(self, index: str, count: int, greatest: bool, body: Value, fill: Any) -> Value:
        """The best present entries along an index: of equals the first, with NaN the greatest."""
        data, absent = np.broadcast_arrays(
            self.spread(body.data, [index]), False if body.absent is None else body.absent
        )
        ranks = np.unique(data, return_inverse=True)[1].reshape(data.shape)
        order = np.lexsort((-ranks if greatest else ranks, absent), self.axis(index))
        dropped = absent | (np.argsort(order, self.axis(index)) >= count)
        return Value(np.where(dropped, np.asarray(fill, data.dtype), data), dropped)

    def softmax(self, index: str, body: Value) -> Value:
        """Each present entry's share along an index, in at least double precision."""
        data, absent = np.broadcast_arrays(
            self.spread(body.data, [index]), False if body.absent is None else body.absent
        )
        scores = np.where(absent, -np.inf, data.astype(np.promote_types(data.dtype, float)))
        weights = np.exp(scores - scores.max(self.axis(index), keepdims=True, initial=-np.inf))
        shares = np.where(absent, 0, weights / weights.sum(self.axis(index), keepdims=True))
        return Value(shares, None if body.absent is None else absent)

    def ranked(self, function: Any, index: str, rank: Any, body: Value) -> Value:
        """Item `rank`, a number or an array on the grid, of `np.sort` or `np.argsort`."""
        items = function(self.spread(body.data, [index]), self.axis(index), kind="stable")
        rank = rank + np.zeros([1] * items.ndim, np.int64)
        return Value(np.take_along_axis(items, rank, self.axis(index)))


class Evaluator(Grid):
    """Reads the text of one statement, with affine subscripts and no selections."""

    def __init__(
        self,
        operands: Mapping[str, Operand],
        extents: dict[str, int],
        left: list[str],
        given: set[str],
        functions: Mapping[str, np.ufunc],
    ):
        super().__init__(extents)
        self.operands, self.left, self.given, self.functions = operands, left, given, functions

    def free(self, node: ast.AST) -> set[str]:
        return free_names(node) & self.extents.keys()

    def terms(self, node: ast.expr) -> Value:
        """The right-hand side, each top-level term summed over its own spare indices."""
        if not (spare := sorted(self.free(node) - set(self.left))):
            return self.value(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            return apply(OPERATORS[type(node.op)], self.terms(node.left), self.terms(node.right))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return apply(np.negative, self.terms(node.operand))
        for index in spare:
            if index in self.given or not summable(node, index):
                raise ValueError(f"the sum over {index} must be written out")
        return self.fold(np.add, spare, self.value(node))

    def operator(self, op: ast.AST, *nodes: ast.expr) -> Value:
        args = [self.value(node) for node in nodes]
        result = apply(OPERATORS[type(op)], *args)
        return Value(result.data.item()) if all(arg.literal for arg in args) else result

    def function(self, name: str) -> Any:
        return self.functions.get(name) or getattr(np, name, None)

    def call(self, name: str, nodes: list[ast.expr]) -> Value:
        if name in REDUCTIONS or name == "reduce":
            names = [ast.unparse(node) for node in nodes[:-1]]
            function = REDUCTIONS.get(name) or self.function(names.pop(0))
            if unused := set(names) - self.free(nodes[-1]):
                raise ValueError(f"the body of {name} does not use {sorted(unused)}")
            return self.fold(function, names, self.value(nodes[-1]))
        args = [self.value(node) for node in nodes]
        if name == "stored" and access(nodes[0])[0] in self.operands:
            data, absent = args[0]
            return Value(np.ones_like(data, bool)) if absent is None else Value(~absent, absent)
        if name == "where" and len(args) == 3:
            return where(*args)
        function = self.function(name)
        if isinstance(function, type) and issubclass(function, np.number | np.bool_):
            return apply(lambda x: np.asarray(x).astype(function), *args)
        fits = isinstance(function, np.ufunc) and (function.nin, function.nout) == (len(args), 1)
        if fits or name in ("real", "imag"):
            return apply(function, *args)
        raise ValueError(f"no function {name} of {len(args)} arguments")

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=int() | float() | complex() as number):
                return Value(number)
            case ast.Name(id=name) if name in self.coordinates:
                return Value(self.coordinates[name])
            case ast.Name(id="inf" | "nan" as name) if name not in self.operands:
                return Value(float(name))
            case ast.Name() | ast.Subscript():
                name, forms = access(node)
                if name not in self.operands or np.ndim(self.operands[name][0]) != len(forms):
                    raise ValueError(f"{name} is not an operand of rank {len(forms)}")
                data, stored = self.operands[name]
                if Value(data).literal:
                    return Value(data)
                at = tuple(
                    sum((c * self.coordinates[k] for k, c in f.items()), n) for f, n in forms
                )
                return Value(np.asarray(data[at]), None if stored is None else ~stored[at])
            case ast.UnaryOp() if type(node.op) in OPERATORS:
                return self.operator(node.op, node.operand)
            case ast.BinOp() if type(node.op) in OPERATORS:
                return self.operator(node.op, node.left, node.right)
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in OPERATORS:
                return self.operator(op, node.left, right)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self.call(name, node.args)
        raise ValueError(f"{ast.unparse(node)} is not in the language")


def evaluate(
    expr: str,
    operands: Mapping[str, Operand],
    extents: Mapping[str, int] | None = None,
    functions: Mapping[str, np.ufunc] | None = None,
) -> Array:
    """The dense result; ValueError for a bad expression or shapes. No input is changed.

    An operand is (values with the fill at absent entries, mask of stored entries or None).
    A Python number as its values is weakly typed.
    One under the result's name is the array written into, which `+=` needs.
    """
    match ast.parse(expr.strip()).body:
        case [ast.Assign(targets=[target]) | ast.AugAssign(target=target, op=ast.Add()) as stmt]:
            result, forms = access(target)
        case _:
            raise ValueError("expected one assignment, with = or +=")
    uses: list[tuple[Affine, int]] = []
    for node in ast.walk(stmt):
        if isinstance(node, ast.Subscript) and (found := access(node))[0] in operands:
            uses += zip(found[1], operands[found[0]][0].shape, strict=True)
    sizes = infer_extents(uses, extents or {})
    left = [index for form in forms if (index := alone(form)) and index in sizes]
    if len(set(left)) != len(forms):
        raise ValueError(f"{ast.unparse(target)} needs distinct bare indices that have extents")
    evaluator = Evaluator(operands, sizes, left, set(extents or {}), functions or {})
    with np.errstate(all="ignore"):
        data = evaluator.arranged(evaluator.terms(stmt.value).data, left)
        if result in operands:
            out = operands[result][0]
            data = out + data if isinstance(stmt, ast.AugAssign) else data
            return np.asarray(data).astype(out.dtype, casting="same_kind")
    if isinstance(stmt, ast.AugAssign):
        raise ValueError(f"+= needs an array for {result}")
    return data
