"""Passes adjoints from an assignment's result down to its operands.

An adjoint is an expression over the free indices of the part that it belongs to, so the planner
sees each gradient whole and computes it only where it is wanted. Equal parts share one adjoint.
"""

import math
from collections.abc import Collection, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from coiterate.planner.errors import ExpressionError
from coiterate.planner.gradients import derivatives
from coiterate.planner.gradients.scopes import rename_shadowing
from coiterate.planner.language.definitions import with_subscripts
from coiterate.planner.language.syntax import (
    Access,
    Assignment,
    Call,
    Expression,
    IndexValue,
    Number,
    Operator,
    Reduction,
    Selection,
    Subscript,
)
from coiterate.planner.language.unparse import (
    access,
    arguments_of,
    bare,
    call,
    descendants,
    free_indices,
    has_loops,
    height_of,
    is_statistic,
    operate,
)

# No name that a user can write has a space.
COTANGENT = "the cotangent"
RESULT = "the result"
SMOOTH_STATISTICS = ("mean", "logsumexp", "median", "sort")
ZERO, ONE = Number(0), Number(1)
# Any plan gives these the same bits, unless a product has three factors to put in order.
REPRODUCIBLE = {
    "add",
    "subtract",
    "negative",
    "abs",
    "absolute",
    "maximum",
    "minimum",
    "where",
    "stored",
}


def count_name(index: str) -> str:
    """Names the scalar operand that is an index's extent."""
    return f"the extent of {index}"


class Stage(NamedTuple):
    """A value that is computed once, and that adjoints then read as an operand."""

    indices: tuple[str, ...]
    body: Expression
    dense: bool  # or else in the format that it gets by default


class Derivation(NamedTuple):
    """The gradient of an operand is the sum of its accesses' adjoints, each at its subscripts."""

    adjoints: dict[Access, Expression]
    stages: dict[str, Stage]  # by name; each reads only earlier ones
    extents: dict[str, int]


def differentiate(
    assignment: Assignment,
    wanted: Collection[str],
    functions: Mapping[str, np.ufunc],
    extents: Mapping[str, int],
    most_items: int,
) -> Derivation:
    """Derives the gradients of the `wanted` operands.

    A result of loops that has up to `most_items` items is computed once, as a dense stage. Such a
    stage forgets where it was absent, which can only make NaN of what should be 0.
    """
    reverse = _Reverse(wanted, functions, dict(extents), most_items)
    places = assignment.places or bare(assignment.indices)
    left = tuple(dict.fromkeys(k for place in places for k in place.indices))
    root = rename_shadowing(assignment.body, frozenset(left), reverse.extents)
    if not assignment.places and reverse.is_small(left) and has_loops(root):
        reverse.add_stage(RESULT, Stage(left, root, True))
    # A number is passed as an array of one item, since a constant would become a fill.
    reverse.pass_back(access(COTANGENT, places or [Subscript(())]), left, root)
    return Derivation(reverse.adjoints(), reverse.stages, reverse.extents)


class _Reverse:
    """One reverse-mode pass. `pending` has the adjoints that each part has received so far."""

    def __init__(
        self,
        wanted: Collection[str],
        functions: Mapping[str, np.ufunc],
        extents: dict[str, int],
        most_items: int,
    ) -> None:
        self.wanted, self.functions = wanted, functions
        self.extents, self.most_items = extents, most_items
        self.pending: dict[Expression, list[Expression]] = {}
        self.stages: dict[str, Stage] = {}
        self.staged: dict[Expression, Expression] = {}

    def adjoints(self) -> dict[Access, Expression]:
        """Passes all pending adjoints down, and gives the one that reaches each access.

        The highest part goes first, so that each has received all of its adjoint by its turn.
        """
        found: dict[Access, Expression] = {}
        while self.pending:
            part = max(self.pending, key=height_of)
            adjoint = reduce(lambda a, b: operate("add", a, b), self.pending.pop(part))
            if isinstance(part, Access):
                found[part] = call("real", adjoint)
            elif isinstance(part, Reduction):
                self.through_reduction(part, adjoint)
            elif isinstance(part, Selection):
                kept = call("where", call("stored", part), adjoint, ZERO)
                self.pass_back(
                    kept, free_indices(part), with_subscripts(part.body, {part.index: part.at})
                )
            elif isinstance(part, Call | Operator):
                self.through_function(part, adjoint)
        return found

    def varies(self, part: Expression) -> bool:
        """Tells whether a part's value can change smoothly with a wanted operand."""
        if isinstance(part, Access):
            return part.name in self.wanted
        if isinstance(part, Reduction) and part.is_shift:
            return False
        varying = [self.varies(argument) for argument in arguments_of(part)]
        if isinstance(part, Call | Operator) and any(varying) and (rules := self.rules(part)):
            return any(rule and flag for rule, flag in zip(rules, varying, strict=True))
        if isinstance(part, Reduction) and part.ufunc not in SMOOTH_STATISTICS and any(varying):
            is_test = is_statistic(part) or derivatives.rules_of_ufunc(self.ufunc_of(part)) == (
                None,
                None,
            )
            return not is_test
        return any(varying)

    def pass_back(self, adjoint: Expression, indices: Collection[str], part: Expression) -> None:
        """Gives a part an adjoint over `indices`, summed over those that the part lacks."""
        if not self.varies(part) or not all(self.extents[index] for index in indices):
            return
        others = [index for index in indices if index not in free_indices(part)]
        if summed := tuple(index for index in others if index in free_indices(adjoint)):
            adjoint = Reduction("add", summed, adjoint)
        for index in others:
            if index not in summed:
                adjoint = operate("multiply", adjoint, access(count_name(index)))
        self.pending.setdefault(part, []).append(adjoint)

    def rules(self, part: Call | Operator) -> derivatives.Rules | None:
        """Finds the derivative rules of a function or an operator, or gives None."""
        if isinstance(part, Operator):
            return derivatives.rules_of_ufunc(getattr(np, part.ufunc))
        if part.function in self.functions:
            return derivatives.rules_of_ufunc(self.functions[part.function])
        if isinstance(ufunc := getattr(np, part.function, None), np.ufunc):
            return derivatives.rules_of_ufunc(ufunc)
        return derivatives.rules_of_name(part.function)

    def ufunc_of(self, part: Reduction) -> np.ufunc:
        """Gives the ufunc that a reduction folds with, the user's or NumPy's."""
        ufunc: np.ufunc = (part.named and self.functions.get(part.ufunc)) or getattr(np, part.ufunc)
        return ufunc

    def through_function(self, part: Call | Operator, adjoint: Expression) -> None:
        """Passes an elementwise function's adjoint to each of its arguments that varies.

        Raises ExpressionError if the function has no known derivative.
        """
        name, arguments = part.function if isinstance(part, Call) else part.ufunc, part.arguments
        if isinstance(part, Operator) and name == "multiply":
            return self.through_product(part, adjoint)
        if name == "clip" and name not in self.functions:
            limited = operate("minimum", operate("maximum", *arguments[:2]), arguments[2])
            return self.pass_back(adjoint, free_indices(part), limited)
        if name == "power" and isinstance(part, Operator) and arguments[1] == Number(2):
            return self.pass_back(adjoint, free_indices(part), operate("square", arguments[0]))
        if (rules := self.rules(part)) is None:
            raise _no_derivative(name)
        values = dict(zip("abc", arguments, strict=False)) | {"y": part}
        for rule, argument in zip(rules, arguments, strict=True):
            if rule and self.varies(argument):
                self.pass_back(self.apply_rule(rule, adjoint, values), free_indices(part), argument)
        return None

    def through_product(self, part: Operator, adjoint: Expression) -> None:
        """Gives each factor the adjoint times all the others, as one product in any order."""
        factors = _factors(part)
        for n, factor in enumerate(factors):
            if self.varies(factor):
                others = map(self.stage_if_small, factors[:n] + factors[n + 1 :])
                product = reduce(lambda a, b: operate("multiply", a, b), others, adjoint)
                self.pass_back(product, free_indices(part), factor)

    def through_reduction(self, part: Reduction, adjoint: Expression) -> None:
        """Passes a reduction's adjoint to its terms, or raises if it has no known derivative."""
        if not isinstance(adjoint, Access) and self.is_small(free_indices(adjoint)):
            adjoint = self.stage(adjoint)
        if is_statistic(part) and part.ufunc in ("median", "sort"):
            return self.through_sort(part, adjoint)
        if is_statistic(part) and part.ufunc == "logsumexp":
            values = {"a": part.body, "y": part}
            adjoint = self.apply_rule(derivatives.OF_FOLDS["logaddexp"], adjoint, values)
        elif is_statistic(part):
            for index in part.indices:
                adjoint = operate("divide", adjoint, access(count_name(index)))
        elif (ufunc := self.ufunc_of(part)) is np.multiply:
            adjoint = self.adjoint_of_factors(part, adjoint)
        elif ufunc in (np.minimum, np.maximum, np.fmin, np.fmax):
            adjoint = self.adjoint_of_extremes(part, adjoint)
        elif getattr(np, name := ufunc.__name__, None) is ufunc and name in derivatives.OF_FOLDS:
            values = {"a": part.body, "y": part}
            adjoint = self.apply_rule(derivatives.OF_FOLDS[name], adjoint, values)
        else:
            raise _no_derivative(part.ufunc)
        self.pass_back(adjoint, (*free_indices(part), *part.indices), part.body)

    def through_sort(self, part: Reduction, adjoint: Expression) -> None:
        """Passes the adjoint of a `sort` or `median` to the terms that have those ranks.

        Of equal terms, that is the one which the stable `argsort` names.
        """
        (index,), ranks = part.indices, [part.rank]
        if part.rank is None:
            size = self.extents[index]
            ranks = [Subscript((), n) for n in {(size - 1) // 2, size // 2} if size]
            adjoint = operate("divide", adjoint, Number(max(len(ranks), 1)))
        for rank in ranks:
            places = self.stage(Reduction("argsort", (index,), part.body, rank=rank))
            share = call("where", operate("equal", IndexValue(index), places), adjoint, ZERO)
            self.pass_back(share, (*free_indices(part), index), part.body)

    def adjoint_of_factors(self, part: Reduction, adjoint: Expression) -> Expression:
        """Gives a `prod`'s terms the adjoint times the other terms, never dividing by 0."""
        is_zero = operate("equal", part.body, ZERO)
        others = Reduction("multiply", part.indices, call("where", is_zero, ONE, part.body))
        values = {"a": part.body, "b": Reduction("add", part.indices, is_zero), "y": others}
        rule = "where(a == 0, where(b == 1, g * y, 0), where(b == 0, g * y / a, 0))"
        return self.apply_rule(rule, adjoint, values)

    def adjoint_of_extremes(self, part: Reduction, adjoint: Expression) -> Expression:
        """Shares a `min`'s or `max`'s adjoint evenly among the terms that equal the result."""
        body = part.body
        if not _is_reproducible(body):  # two plans might round it differently, and then none would
            body = self.stage(body, dense=False)
            part = Reduction(part.ufunc, part.indices, body, part.named)
        wins = operate("equal", body, self.stage_if_small(part))
        # A count in float32 leaves the adjoint its dtype, and is exact up to 2**24.
        is_short = math.prod(self.extents[index] for index in part.indices) <= 2**24
        n_winners = Reduction("add", part.indices, call("float32", wins) if is_short else wins)
        share = self.stage_if_small(operate("divide", adjoint, n_winners))
        return call("where", wins, share, ZERO)

    def apply_rule(
        self, rule: str, adjoint: Expression, values: Mapping[str, Expression]
    ) -> Expression:
        """Writes a rule out for this adjoint and these values of its letters."""
        used = {k: self.stage_if_small(values[k]) for k in derivatives.letters_of(rule) if k != "g"}
        return derivatives.apply_rule(rule, used | {"g": adjoint})

    def stage_if_small(self, part: Expression) -> Expression:
        """Gives a part, or a stage in its place if it is a small result of loops."""
        if part in self.staged or (has_loops(part) and self.is_small(free_indices(part))):
            return self.stage(part)
        return part

    def is_small(self, indices: Collection[str]) -> bool:
        """Tells whether an array over these indices has 1 to `most_items` items."""
        return 0 < math.prod(self.extents[index] for index in indices) <= self.most_items

    def stage(self, part: Expression, dense: bool = True) -> Expression:
        """Gives the access that reads a part from a stage, which is added if it is new."""
        if part not in self.staged:
            self.add_stage(f"stage {len(self.stages)}", Stage(free_indices(part), part, dense))
        return self.staged[part]

    def add_stage(self, name: str, stage: Stage) -> None:
        """Lists a stage under a name, so that later uses of its body read it."""
        self.stages[name] = stage
        self.staged[stage.body] = access(name, bare(stage.indices) or [Subscript(())])


def _factors(part: Expression) -> list[Expression]:
    """Lists the factors of a product, however it is nested; any other part is its own."""
    if isinstance(part, Operator) and part.ufunc == "multiply":
        return [factor for argument in part.arguments for factor in _factors(argument)]
    return [part]


def _is_reproducible(body: Expression) -> bool:
    """Tells whether every plan rounds an expression to the same bits.

    It must have no reduction or selection, and only `REPRODUCIBLE` functions but for one product.
    """
    names = [
        part.function if isinstance(part, Call) else part.ufunc
        for part in descendants(body)
        if isinstance(part, Call | Operator)
    ]
    return not has_loops(body) and [name for name in names if name not in REPRODUCIBLE] in (
        [],
        ["multiply"],
    )


def _no_derivative(name: str) -> ExpressionError:
    """Gives the error for a function that cannot be differentiated."""
    return ExpressionError(
        f"{name} has no known derivative; write it in terms of NumPy's ufuncs, or compute it first"
    )
