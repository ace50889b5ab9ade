"""Takes an expression apart into the factors of one flat product, with a rule for each operation.

Regrouping those factors is exact in real numbers. Floats and integers need premises, some of which
a large gain excuses:

    To regroup across                   it must hold that                  a large gain excuses it
    a sign, cast, `where` or definition nothing overflows or underflows    yes
    an inner reduction                  that, and its terms never cancel   yes
    a division                          nothing overflows or underflows    no
    a cast of an integer product        the product does not wrap around   no
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    apply,
    cast,
    default_branch,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Complete,
    Fold,
    Has,
    Map,
    Node,
    Present,
    Scalar,
    Select,
    is_masked,
    parts,
)
from coiterate.planner.algebra.products import factors_of, reciprocal
from coiterate.planner.program.checks import IN_RANGE, Check, Premise
from coiterate.planner.program.constants import Constant, cast_value, derived, literal, same
from coiterate.planner.program.loops import DType
from coiterate.planner.rewrites import ranges
from coiterate.planner.rewrites.alternatives import Context, Premises
from coiterate.planner.rewrites.renaming import fresh_names, rename
from coiterate.planner.rewrites.semirings import Semiring

OPPOSITE: dict[np.ufunc, np.ufunc] = {np.minimum: np.maximum, np.maximum: np.minimum}
DUAL = OPPOSITE | {np.logical_or: np.logical_and, np.logical_and: np.logical_or}
ALSO_TIMES: dict[np.ufunc, np.ufunc] = {np.add: np.subtract, np.multiply: np.logical_and}
WAIVABLY_IN_RANGE = tuple(Premise(check, is_waivable=True) for check in IN_RANGE)
STRICTLY_IN_RANGE = tuple(Premise(check) for check in IN_RANGE)


class Reduction(NamedTuple):
    """A reduction as it was written: over every coordinate, with absent values as their fill."""

    ufunc: np.ufunc
    bound: tuple[str, ...]
    body: Node


class Product(NamedTuple):
    """Factors that are multiplied where all the conditions hold, and added up over `bound`."""

    factors: tuple[Node, ...] = ()  # each is never absent, or absent as the semiring's zero
    conditions: tuple[Node, ...] = ()  # bools
    bound: tuple[str, ...] = ()
    premises: Premises = ()
    # Min-max and max-min skip the NaN beside an absent factor, and need these two to put it back.
    hides_nan: bool = False
    guards: tuple[tuple[Node, ...], ...] = ()  # for each factor, the conditions written around it

    def times(self, other: "Product") -> "Product":
        return Product(
            factors=self.factors + other.factors,
            conditions=self.conditions + other.conditions,
            bound=self.bound + other.bound,
            premises=self.premises + other.premises,
            hides_nan=self.hides_nan or other.hides_nan,
            guards=self.guards + other.guards,
        )

    def assuming(self, premises: Premises) -> "Product":
        return self._replace(premises=self.premises + premises)


def reduction_of(node: Node, context: Context) -> Reduction | None:
    """Gives the reduction that a node stands for, if it is one."""
    if isinstance(node, Complete) and isinstance(visited := node.children[0], Fold):
        body = visited.body
        if not isinstance(node.children[2], Absent) and is_masked(body):
            shown = body.children[1]
            body = shown.children[0] if isinstance(shown, Present) else shown
        return Reduction(visited.ufunc, visited.bound, body)
    if isinstance(node, Fold) and node.has_identity:
        fill = node.body.fill
        if fill is None or context.facts.ask(same, fill, node.identity):
            return Reduction(node.ufunc, node.bound, node.body)
    return None


class Flattener:
    """Takes an expression apart into factors of one dtype. Each rule has a method of its own.

    A rule gives None where it does not apply. With `negated` it takes the node's negative apart,
    or the negation of a bool; where the product is a `*`, a sign is a factor instead.
    """

    def __init__(
        self,
        semiring: Semiring,
        dtype: DType,
        context: Context,
        keeps_presence: bool,
        kept_bytes: int | None = None,
        taken: set[str] | None = None,  # the indices in use; without them, nothing is merged
    ) -> None:
        self.semiring, self.dtype = semiring, dtype
        self.context, self.facts = context, context.facts
        self.keeps_presence, self.kept_bytes = keeps_presence, kept_bytes
        self.taken = None if taken is None else set(taken)
        self.negation = np.logical_not if dtype == BOOL else np.negative
        # Floats need premises, unless the product only picks one of its factors.
        self.rounds = dtype.kind in "fc" and semiring.times not in OPPOSITE

    def flatten(self, node: Node, negated: bool = False) -> Product:
        """Gives a node's factors, or the node as one factor if they would be of no use."""
        multiplies = self.semiring.times in (np.multiply, np.logical_and)
        is_plain = multiplies and node.dtype == self.dtype and not negated
        if is_plain and len(flat := factors_of(node)) > 1:
            return reduce(Product.times, map(self.flatten, flat))  # which needs no premise
        found = None
        match node:
            case Map() if self.is_times(node, negated):
                found = self.split_product(node, negated)
            case Map(ufunc=np.divide) if self.semiring.times is np.multiply:
                found = self.split_quotient(node)
            case Map(ufunc=np.negative):
                found = self.move_sign(node, negated)
            case Map(ufunc=np.logical_not | np.invert) if (
                self.dtype == node.children[0].dtype == BOOL
            ):
                found = self.flatten(node.children[0], not negated)
            case Map(ufunc=np.conjugate | np.absolute | np.square):
                found = self.move_function(node)
            case Cast():
                found = self.move_cast(node, negated)
            case Select():
                found = self.split_choice(node, negated)
            case Present():
                found = self.look_through(node, negated)
            case Fold() | Complete():
                found = self.merge_reduction(node, negated)
        if found is not None and self.rounds:
            found = found.assuming(WAIVABLY_IN_RANGE)
        if found is not None and _is_useful(found) and self.context.allows(found.premises):
            return found
        if self.is_condition(node) and not negated:
            return Product(conditions=(node,))
        return Product(factors=(self.as_factor(node, negated),), guards=((),))

    def is_condition(self, node: Node) -> bool:
        """Tells whether a factor is a dense bool, whose False makes the product exactly zero.

        That is not so among floats, where the other factors could be infinite.
        """
        is_exact = self.semiring.add is np.add and self.dtype.kind in "iu"
        is_dense_bool = node.dtype == BOOL and node.fill is None and bool(node.indices)
        return is_exact and is_dense_bool and self.taken is not None and not self.keeps_presence

    def as_factor(self, node: Node, negated: bool) -> Node:
        """Gives a node as one factor, which is absent only as the semiring's zero."""
        if not self.keeps_presence:
            node = self.with_zeros_present(node)
        node = cast(node, self.dtype)
        node = apply(self.facts, self.negation, [node]) if negated else node
        return node if node.fill is None or self.is_zero(node.fill) else present(node)

    def with_zeros_present(self, node: Node) -> Node:
        """Lets a sum add the zeros of a dense `where`, so that kernels can take its rows whole.

        That is `where(X[j,f] > 0, X[j,f], 0)`, for one. Any other node is returned as it is.
        """
        is_dense = all(child.fill is None or isinstance(child, Absent) for child in node.children)
        if not (self.semiring.add is np.add and isinstance(node, Select) and is_dense):
            return node
        if node.fill is None or not self.is_zero(node.fill):
            return node
        condition, *branches = node.children
        shown = [scalar(node.fill, node.dtype) if branch.fill else branch for branch in branches]
        return Select(node.dtype, None, (condition, *shown), 0)

    def is_zero(self, value: Constant, negated: bool = False) -> bool:
        """Tells whether a value, or its negative, is the semiring's zero."""
        value = derived(self.negation, value) if negated else value
        return bool(self.facts.ask(same, value, self.semiring.zero(self.dtype)))

    def is_times(self, node: Node, negated: bool) -> bool:
        """Tells whether a node is the semiring's product, or one that amounts to it."""
        if not isinstance(node, Map):
            return False
        if node.dtype == BOOL and node.children[0].dtype != BOOL:
            return False
        if negated and self.dtype == BOOL:
            return node.ufunc is self.semiring.add  # by De Morgan's laws
        return node.ufunc in (self.semiring.times, ALSO_TIMES.get(self.semiring.times))

    def split_product(self, node: Map, negated: bool) -> Product | None:
        """`a * b` has the factors of both. Where the product is a `+`, `a - b` is `a + (-b)`."""
        is_sparse = node.fill is not None and self.is_zero(node.fill, negated)
        decided = is_sparse and (bool(node.deciders) or len(node.carriers) == 1)
        if not decided and (node.deciders or (node.fill is not None and self.keeps_presence)):
            return None
        product = Product(premises=self.exactness(node))
        for n, child in enumerate(node.children):
            sign = negated != (n == 1 and node.ufunc is np.subtract)
            if not (decided and child in node.carriers) and child.fill is not None:
                # `maximum(inf, b)` is `inf` for any `b` but NaN, so it may as well be absent.
                may_decide = self.semiring.times in OPPOSITE and not self.keeps_presence
                if may_decide and self.is_zero(child.fill):
                    product = product._replace(hides_nan=self.dtype.kind == "f")
                else:
                    child = present(child)
            product = product.times(self.flatten(child, sign))
        return product

    def split_quotient(self, node: Map) -> Product | None:
        """`a / (b * c)` has the factors of `a`, then `1 / b` and `1 / c`."""
        if node.fill is not None and not node.deciders and self.keeps_presence:
            return None
        numerator, divisor = node.children
        divisors = factors_of(present(divisor))
        if any(part.indices == divisor.indices for part in divisors):
            divisors = [present(divisor)]  # no reduction could take them apart
        inverses = tuple(reciprocal(cast(part, self.dtype)) for part in divisors)
        product = self.flatten(numerator if node.deciders else present(numerator))
        return product.times(Product(factors=inverses, premises=STRICTLY_IN_RANGE))

    def move_sign(self, node: Map, negated: bool) -> Product | None:
        """`-(a * b)` has the factors -1, `a` and `b`, and `-(a + b)` has `-a` and `-b`."""
        if self.semiring.times is np.add:
            return self.flatten(node.children[0], not negated)
        if self.semiring.add is not np.add:
            return None
        inner = self.flatten(node.children[0])
        if not _is_useful(inner):
            return None
        sign = scalar(literal(cast_value(-1, self.dtype)), self.dtype)
        return Product(factors=(sign,), premises=self.exactness(node)).times(inner)

    def move_function(self, node: Map) -> Product | None:
        """`conj(a * b)` has the factors `conj(a)` and `conj(b)`, and so for `abs` and squares."""
        argument = node.children[0]
        is_float = argument.dtype == node.dtype and node.dtype.kind in "fc"
        if not (self.semiring.times is np.multiply and is_float):
            return None
        inner = self.flatten(argument)
        if inner.bound and node.ufunc is not np.conjugate:
            return None
        factors = [apply(self.facts, node.ufunc, [factor]) for factor in inner.factors]
        return inner._replace(factors=tuple(cast(factor, self.dtype) for factor in factors))

    def move_cast(self, node: Cast, negated: bool) -> Product | None:
        """`float64(a * b)` has the factors `float64(a)` and `float64(b)`."""
        inner = node.children[0]
        if node.imaginary or not np.can_cast(inner.dtype, node.dtype):
            return None
        return self.flatten(inner, negated) if self.semiring.times is np.multiply else None

    def exactness(self, node: Node) -> Premises:
        """Gives the premise that an integer operation loses nothing by being done more widely."""
        if node.dtype.kind not in "iu" or node.dtype == self.dtype:
            return ()
        if self.kept_bytes is not None and self.kept_bytes <= node.dtype.itemsize:
            return ()  # the result is cut down again, and wraps around as this would have
        return ranges.assume(self.facts, Check.NO_WRAP, ranges.never_wraps(node.dtype), [node])

    def split_choice(self, node: Select, negated: bool) -> Product | None:
        """`where(c, a, 0)` and `where(~c, 0, a)` have the factors of `a`, and the condition `c`."""
        condition, chosen, other = node.children
        is_whole = condition.indices == node.indices and not self.keeps_presence
        if is_whole and self.with_zeros_present(node) is not node:
            return None  # no index could be summed before the condition is known
        if self.is_zero_branch(chosen, negated):
            conditions, chosen = self.conjuncts(condition, False), other
        elif self.is_zero_branch(other, negated):
            conditions = self.conjuncts(condition, True)
        else:
            return None
        inner = self.flatten(chosen, negated)
        hides_nan = self.semiring.times in OPPOSITE and self.dtype.kind == "f"
        guarded = inner._replace(guards=tuple(own + conditions for own in inner.guards))
        return Product(conditions=conditions, hides_nan=hides_nan).times(guarded)

    def is_zero_branch(self, branch: Node, negated: bool) -> bool:
        """Tells whether a branch of a `where` is the semiring's zero, and may count as absent."""
        if isinstance(branch, Absent):
            return branch.fill is not None and self.is_zero(branch.fill, negated)
        if self.keeps_presence or not isinstance(branch, Scalar):
            return False
        return self.is_zero(branch.value, negated)

    def conjuncts(self, condition: Node, wanted: bool) -> tuple[Node, ...]:
        """Lists bools that are all true exactly where a condition has the wanted value."""
        if isinstance(condition, Map) and condition.children[0].dtype == BOOL:
            if condition.ufunc in (np.logical_not, np.invert):
                return self.conjuncts(condition.children[0], not wanted)
            if condition.ufunc is (np.logical_and if wanted else np.logical_or):
                return tuple(
                    c for child in condition.children for c in self.conjuncts(child, wanted)
                )
        return (condition if wanted else apply(self.facts, np.logical_not, [condition]),)

    def mask(self, condition: Node) -> Node:
        """Gives a condition as a factor: the semiring's one where it holds, and else absent."""
        semiring, dtype = self.semiring, self.dtype
        if isinstance(condition, Between | Has) and semiring.times is np.multiply:
            return cast(condition, dtype)
        choices = condition, semiring.one(dtype), semiring.absent_zero(dtype)
        return Select(dtype, semiring.zero(dtype), choices, default_branch(self.facts, condition))

    def look_through(self, node: Present, negated: bool) -> Product | None:
        """A part whose absent values count as present has the factors of that part."""
        inner = node.children[0]
        if self.keeps_presence or (isinstance(inner, Map) and inner.deciders):
            return None
        return self.flatten(inner, negated)

    def merge_reduction(self, node: Node, negated: bool) -> Product | None:
        """`sum(j, a * b)` has the factors `a` and `b`, and its `j` joins the outer indices."""
        inner, add = reduction_of(node, self.context), self.semiring.add
        if inner is None or self.taken is None:
            return None
        if inner.ufunc is not (DUAL[add] if negated else add):
            return None
        if self.keeps_presence and node.fill is not None:
            is_sparse = inner.body.fill is not None and self.is_zero(inner.body.fill, negated)
            if not is_sparse:
                return None
        everywhere = {index for part in parts(inner.body) for index in part.indices}
        names = fresh_names(inner.bound, self.taken | everywhere.difference(inner.bound))
        bound = tuple(names.get(index, index) for index in inner.bound)
        self.taken.update(bound)
        product = self.flatten(rename(inner.body, names), negated)
        premises = self.exactness(node) + self.no_cancellation(product, bound)
        return Product(bound=bound, premises=premises).times(product)

    def no_cancellation(self, inner: Product, bound: tuple[str, ...]) -> Premises:
        """Gives the premise that an inner reduction's result is as large as what it adds up."""
        if not self.rounds or self.semiring.is_non_negative:
            return ()
        if self.semiring.times is np.add:
            return ranges.assume(self.facts, Check.SIGNS, ranges.share_a_sign, inner.factors, True)
        varying = [factor for factor in inner.factors if not factor.indices.isdisjoint(bound)]
        return ranges.assume(self.facts, Check.SIGNS, ranges.each_has_one_sign, varying, True)


def _is_useful(product: Product) -> bool:
    """Tells whether a reduction could treat some of a product's parts otherwise than the rest.

    A condition that has all of the indices is of no use as a factor: it does better in its `where`.
    """
    indices = {factor.indices for factor in product.factors if factor.indices}
    if product.bound or len(indices) > 1:
        return True
    own = frozenset[str]().union(*indices)
    return any(condition.indices != own or condition.fill for condition in product.conditions)
