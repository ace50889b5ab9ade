"""Evaluates a text densely, as written and in long doubles, and bounds a result's error.

A result may be off by 100 times the sum of NumPy's own error and one rounding of the total of the
terms' magnitudes. With several sums in a text, each has that allowance for its own terms, and
the operations around it pass the allowance on as they would an error. That is needed because the
terms of an inner sum may be added in any order, and NumPy's order may be exact by luck. An inner
sum that is exact in every order, such as a difference of neighbours, must keep its digits.
"""

import ast
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import oracle

MARGIN = 100
FUNCTIONS = {"abs": np.absolute, "conj": np.conjugate}


class OutOfRange(Exception):
    """The written order, or another that a flat product may take, leaves the dtype's range."""


class Bounded(NamedTuple):
    written: oracle.Value  # in the operands' dtype
    exact: oracle.Value  # in long doubles
    magnitude: Any  # the larger of those two, or 0 where it is not finite
    allowance: Any = None  # for the sums inside; None if there are none
    unspecified: Any = np.False_  # where the manual leaves open whether the value is finite
    conditional: bool = False  # whether a zero may come from a comparison or a `where`


def finite_part(values):
    return np.where(np.isfinite(values), values, 0)


def bounded(written, exact, **others):
    magnitude = finite_part(np.maximum(abs(written.data), abs(exact.data), dtype=np.longdouble))
    return Bounded(written, exact, magnitude, **others)


def flat_factors(node):
    """Gives the factors of a product, looking through parentheses and signs."""
    match node:
        case ast.BinOp(op=ast.Mult()):
            return flat_factors(node.left) + flat_factors(node.right)
        case ast.UnaryOp():
            return flat_factors(node.operand)
    return [node]


def passed_on(function, first, second, result):
    """Gives how far an operation's value moves if its arguments move by their allowances."""
    a, b = (0 if arg.allowance is None else arg.allowance for arg in (first, second))
    if function is np.multiply:
        return a * second.magnitude + b * first.magnitude + a * b
    if function is np.power:  # only squares are drawn
        return a * (2 * first.magnitude + a)
    if function is np.divide:
        least = np.maximum(np.minimum(abs(second.exact.data), abs(second.written.data)) - b, 0)
        return np.nan_to_num((a + b * result.magnitude) / least, posinf=np.finfo(float).max)
    return a + b if function in (np.add, np.subtract) else a


class Evaluation:
    """Evaluates trees over indices of one extent, with operands as `oracle.evaluate` takes them.

    A definition is a tree whose uses all have the subscripts of its left side.
    """

    def __init__(self, operands, definitions, indices, extent, dtype):
        self.definitions, self.indices, self.extent = definitions, indices, extent
        self.limits, self.is_complex = np.finfo(dtype), dtype.kind == "c"
        self.rounding = np.longdouble(self.limits.eps) / 2
        self.reader = oracle.Evaluator(operands, dict.fromkeys(indices, extent), [], set(), {})
        self.wide = np.clongdouble if self.is_complex else np.longdouble
        self.values, self.n_open_sums = {}, 0

    def on_axes(self, values, indices):
        """Takes an array off the grid of all indices, leaving an axis for each of `indices`."""
        shape = [self.extent if index in indices else 1 for index in self.indices]
        ordered = sorted(indices, key=self.indices.index)
        values = np.broadcast_to(values, shape).reshape((self.extent,) * len(indices))
        return values.transpose([ordered.index(index) for index in indices])

    def evaluate(self, tree):
        try:
            with np.errstate(over="raise", under="raise", invalid="ignore", divide="ignore"):
                return self.value(tree)
        except FloatingPointError:
            raise OutOfRange from None

    def value(self, node):
        if node not in self.values:
            self.values[node] = self.compute(node)
        return self.values[node]

    def compute(self, node):
        match node:
            case ast.Subscript(value=ast.Name(id=name)) if name in self.definitions:
                return self.value(self.definitions[name])
            case ast.Subscript():
                written = self.reader.value(node)
                return bounded(written, written._replace(data=written.data.astype(self.wide)))
            case ast.Constant():
                constant = oracle.Value(node.value)
                return Bounded(constant, constant, np.longdouble(abs(node.value)))
            case ast.Compare() | ast.Call(func=ast.Name(id="stored")):
                truth = self.reader.value(node)
                return Bounded(truth, truth, truth.data.astype(np.longdouble), conditional=True)
            case ast.Call(func=ast.Name(id="sum"), args=[*indices, body]):
                return self.sum([index.id for index in indices], body)
            case ast.Call(func=ast.Name(id="where"), args=args):
                return self.where(*map(self.value, args))
            case ast.Call(func=ast.Name(id=name), args=[argument]):
                return self.operation(FUNCTIONS[name], self.value(argument))
            case ast.UnaryOp():
                return self.operation(np.negative, self.value(node.operand))
        args = self.value(node.left), self.value(node.right)
        if isinstance(node.op, ast.Mult) and self.n_open_sums:
            self.require_every_order_in_range(flat_factors(node))
        return self.operation(oracle.OPERATORS[type(node.op)], *args)

    def require_every_order_in_range(self, factors):
        magnitudes = [self.value(factor).magnitude for factor in factors]
        largest = np.prod([np.max(each, initial=1) for each in magnitudes])
        least = np.prod([np.min(each, initial=1, where=each > 0) for each in magnitudes])
        if largest * self.extent**3 > self.limits.max or least < self.limits.tiny:
            raise OutOfRange

    def operation(self, function, *args):
        first, second = args[0], args[-1]
        conditional = first.conditional or second.conditional
        unspecified = first.unspecified | second.unspecified
        if conditional and function in (np.multiply, np.divide):
            for zero, other in (first, second), (second, first):
                meets = (zero.written.data == 0) & ~np.isfinite(other.written.data)
                unspecified = unspecified | meets & zero.conditional
        if function is np.divide and second.allowance is not None:
            # Such a sum may be either infinite or NaN, and only the first gives a zero quotient.
            unspecified = unspecified | ~np.isfinite(second.written.data)
        result = bounded(
            oracle.apply(function, *(arg.written for arg in args)),
            oracle.apply(function, *(arg.exact for arg in args)),
            unspecified=unspecified,
            conditional=conditional,
        )
        # NumPy's own complex products round differently from one of its loops to another.
        rounds_freely = self.is_complex and function not in (np.add, np.subtract, np.negative)
        if first.allowance is None and second.allowance is None and not rounds_freely:
            return result
        rounded = (8 if rounds_freely else 2) * self.rounding * result.magnitude
        return result._replace(allowance=passed_on(function, first, second, result) + rounded)

    def where(self, condition, first, second):
        holds, allowance = condition.written.data, None
        if first.allowance is not None or second.allowance is not None:
            both = (0 if arg.allowance is None else arg.allowance for arg in (first, second))
            allowance = np.where(holds, *both)
        return bounded(
            oracle.where(condition.written, first.written, second.written),
            oracle.where(condition.exact, first.exact, second.exact),
            allowance=allowance,
            unspecified=np.where(holds, first.unspecified, second.unspecified),
            conditional=True,
        )

    def sum(self, indices, body):
        self.n_open_sums += 1
        terms = self.value(body)
        self.n_open_sums -= 1
        axes = tuple(map(self.indices.index, indices))

        def over_terms(function, values):
            return function.reduce(
                np.broadcast_to(values, terms.magnitude.shape), axes, keepdims=True
            )

        result = bounded(
            self.reader.fold(np.add, indices, terms.written),
            self.reader.fold(np.add, indices, terms.exact),
            unspecified=over_terms(np.logical_or, terms.unspecified),
            conditional=terms.conditional,
        )
        total = over_terms(np.add, terms.magnitude)
        if total.max() > self.limits.max / 2:
            raise OutOfRange
        if self.n_open_sums and len(indices) == 1 and self.is_plain_dot(body):
            exact_terms = over_terms(np.logical_and, terms.written.data == terms.exact.data)
            at_most_two = over_terms(np.add, terms.magnitude > 0) <= 2
            total = np.where(exact_terms & at_most_two, result.magnitude, total)
        inherited = 0 if terms.allowance is None else over_terms(np.add, terms.allowance)
        return result._replace(allowance=MARGIN * self.rounding * total + inherited)

    def is_plain_dot(self, body):
        """Tells whether a body is at most two real operands with no fill, both over the sum."""
        factors = flat_factors(body)
        if self.is_complex or len(factors) > 2:
            return False
        if not all(isinstance(f, ast.Subscript) for f in factors):
            return False
        if any(factor.value.id in self.definitions for factor in factors):
            return False
        values = [self.value(factor).written for factor in factors]
        return not reduce(
            np.logical_or, [v.absent is not None and v.data[v.absent].any() for v in values]
        )

    def check(self, found, expected, indices):
        """Asserts that `found`, whose axes are `indices`, is accurate enough for `expected`."""
        written, exact, unspecified = (
            self.on_axes(values, indices)
            for values in (expected.written.data, expected.exact.data, expected.unspecified)
        )
        assert (found.dtype, found.shape) == (written.dtype, written.shape), f"got {found!r}"
        if expected.allowance is None:
            rule, bound = "bit for bit", np.zeros(found.shape)
            right = (found == written) | np.isnan(found) & np.isnan(written)
        else:
            with np.errstate(invalid="ignore"):
                bound = MARGIN * abs(written - exact) + self.on_axes(expected.allowance, indices)
                close = abs(found - exact) <= bound
                # A value that is within the bound may yet be too large for the dtype.
                close |= np.isinf(found) & (abs(exact) + bound > np.finfo(found.dtype).max)
            rule, right = "within", np.where(np.isfinite(written), close, ~np.isfinite(found))
        if not np.all(right | unspecified):
            at = tuple(map(int, np.argwhere(~(right | unspecified))[0]))
            raise AssertionError(
                f"{found[at]!s} at {at} should be {exact[at]!s} {rule} (bound {bound[at]:.3g}); "
                f"NumPy gives {written[at]!s}"
            )
