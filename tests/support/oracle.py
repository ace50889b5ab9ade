"""A dense NumPy evaluator of expressions, in which each index owns one broadcast axis.

It shares no code with the planner, and must not.
"""

import ast
from collections.abc import Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Operand = tuple[Array | complex, NDArray[np.bool_] | None]
Affine = tuple[dict[str, int], int]  # coefficient of each index, constant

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


def affine(node: ast.expr) -> Affine:
    match node:
        case ast.Name(id=name):
            return {name: 1}, 0
        case ast.Constant(value=int(number)):
            return {}, number
        case ast.UnaryOp(op=ast.USub()):
            return affine(ast.BinOp(ast.Constant(0), ast.Sub(), node.operand))
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            (a, m), (b, n) = affine(node.left), affine(node.right)
            sign = 1 if isinstance(node.op, ast.Add) else -1
            return {k: c for k in a | b if (c := a.get(k, 0) + sign * b.get(k, 0))}, m + sign * n
        case ast.BinOp(op=ast.Mult()):
            (a, m), (b, n) = affine(node.left), affine(node.right)
            if not (a and b):
                return {k: c for k in a | b if (c := a.get(k, 0) * n + b.get(k, 0) * m)}, m * n
    raise ValueError(f"subscript {ast.unparse(node)} is not affine")


def access(node: ast.expr) -> tuple[str, list[Affine]]:
    match node:
        case ast.Name(id=name):
            return name, []
        case ast.Subscript(value=ast.Name(id=name), slice=inner):
            return name, [*map(affine, inner.elts if isinstance(inner, ast.Tuple) else [inner])]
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
    known = dict(given)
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
    for arg in args if function is np.add else ():
        if arg.absent is not None and arg.data.dtype.kind == "f":
            infinite = arg.absent & np.isinf(arg.data) & ~none_present
            data, gone = np.where(infinite, arg.data, data), gone | infinite
    return Value(data, none_present | gone)


def where(condition: Value, *branches: Value) -> Value:
    data = np.where(condition.data, branches[0].data, branches[1].data)
    if all(arg.absent is None for arg in (condition, *branches)):
        return Value(data)
    first, second = (b.constant if b.absent is None else b.absent for b in branches)
    return Value(data, np.where(condition.data, first, second))


class Evaluator:
    def __init__(
        self,
        operands: Mapping[str, Operand],
        extents: dict[str, int],
        left: list[str],
        given: set[str],
        functions: Mapping[str, np.ufunc],
    ):
        self.operands, self.extents, self.left, self.given = operands, extents, left, given
        self.functions = functions
        ranges = np.ix_(*(np.arange(n, dtype=np.int64) for n in extents.values()))
        self.grid = dict(zip(extents, ranges, strict=True))

    def free(self, node: ast.AST) -> Iterator[str]:
        """The indices under a node that no reduction there binds."""
        if isinstance(node, ast.Call) and ast.unparse(node.func) in (*REDUCTIONS, "reduce"):
            yield from set(self.free(node.args[-1])) - set(map(ast.unparse, node.args[:-1]))
        elif isinstance(node, ast.Name) and node.id in self.extents:
            yield node.id
        else:
            for child in ast.iter_child_nodes(node):
                yield from self.free(child)

    def terms(self, node: ast.expr) -> Value:
        """The right-hand side, each top-level term summed over its own spare indices."""
        if not (spare := sorted(set(self.free(node)) - set(self.left))):
            return self.value(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            return apply(OPERATORS[type(node.op)], self.terms(node.left), self.terms(node.right))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            return apply(np.negative, self.terms(node.operand))
        for index in spare:
            if index in self.given or not self.summable(node, index):
                raise ValueError(f"the sum over {index} must be written out")
        return self.fold(np.add, spare, self.value(node))

    def summable(self, node: ast.expr, index: str) -> bool:
        """Whether an implicit sum over the index has only one reading."""
        if index not in self.free(node) or single_access(node):
            return True
        match node:
            case ast.UnaryOp(op=ast.USub()):
                return self.summable(node.operand, index)
            case ast.BinOp(op=ast.Mult()):
                return self.summable(node.left, index) and self.summable(node.right, index)
            case ast.BinOp(op=ast.Div()):
                plain = index not in self.free(node.right) or single_access(node.right)
                return plain and self.summable(node.left, index)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                sides = (node.left, node.right)
                return all(index in self.free(s) and self.summable(s, index) for s in sides)
        return False

    def fold(self, function: np.ufunc, indices: list[str], body: Value) -> Value:
        if not indices or any(k in self.left or k not in self.extents for k in indices):
            raise ValueError(f"cannot reduce over {indices}: on the left, or without an extent")
        axes = tuple(list(self.extents).index(k) for k in indices)
        data, zero, absent, *_ = np.broadcast_arrays(
            body.data, body.absent_zero, False if body.absent is None else body.absent,
            *(self.grid[k] for k in indices),
        )  # fmt: skip
        data = function.reduce(data, axes, keepdims=True)
        if body.absent is None:
            return Value(data)
        gone = zero.any(axes, keepdims=True) & (function is np.multiply)
        empty = absent.all(axes, keepdims=True) | gone
        return Value(np.where(gone, np.zeros_like(data), data), empty)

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
            if unused := set(names) - set(self.free(nodes[-1])):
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
            case ast.Name(id=name) if name in self.grid:
                return Value(self.grid[name])
            case ast.Name(id="inf" | "nan" as name) if name not in self.operands:
                return Value(float(name))
            case ast.Name() | ast.Subscript():
                name, forms = access(node)
                if name not in self.operands or np.ndim(self.operands[name][0]) != len(forms):
                    raise ValueError(f"{name} is not an operand of rank {len(forms)}")
                data, stored = self.operands[name]
                if Value(data).literal:
                    return Value(data)
                at = tuple(sum((c * self.grid[k] for k, c in f.items()), n) for f, n in forms)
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
    return evaluate_with_presence(expr, operands, extents, functions)[0]


def evaluate_with_presence(
    expr: str,
    operands: Mapping[str, Operand],
    extents: Mapping[str, int] | None = None,
    functions: Mapping[str, np.ufunc] | None = None,
) -> tuple[Array, NDArray[np.bool_]]:
    """Also where the right side is present, which is exact for sums of products."""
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
    sizes = {k: sizes[k] for k in left} | sizes  # the result's axes come first
    shape = tuple(sizes[k] for k in left)
    on_grid = shape + (1,) * (len(sizes) - len(left))
    evaluator = Evaluator(operands, sizes, left, set(extents or {}), functions or {})
    with np.errstate(all="ignore"):
        data, absent = evaluator.terms(stmt.value)
        data = np.broadcast_to(data, on_grid).reshape(shape)
        present = ~np.broadcast_to(False if absent is None else absent, on_grid).reshape(shape)
        if result in operands:
            out = operands[result][0]
            data = out + data if isinstance(stmt, ast.AugAssign) else data
            return np.asarray(data).astype(out.dtype, casting="same_kind"), present
    if isinstance(stmt, ast.AugAssign):
        raise ValueError(f"+= needs an array for {result}")
    return data.copy(), present
