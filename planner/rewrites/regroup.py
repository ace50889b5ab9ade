"""The rewrite of a reduction: its normal form, as one step or several, and term by term."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np

from coiterate.planner.algebra.defaults import NO_ENTRIES, default_of
from coiterate.planner.algebra.elementwise import (
    BOOL,
    DECISIVE,
    apply,
    cast,
    default_branch,
    has,
    only_where,
    present,
    scalar,
    where,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Cast,
    Fold,
    Node,
    Present,
    Read,
    Select,
    Separate,
    parts,
    separate,
    substitute,
)
from coiterate.planner.algebra.factorise import ADDITIONS
from coiterate.planner.algebra.products import factors_of, in_standard_order, wider_float
from coiterate.planner.algebra.reductions import INT64
from coiterate.planner.algebra.reductions import reduction as reduce_over
from coiterate.planner.program.checks import IN_RANGE, Premise
from coiterate.planner.program.constants import literal, zero_of
from coiterate.planner.rewrites.alternatives import Alternative, Context
from coiterate.planner.rewrites.contractions import Contraction, contraction_of
from coiterate.planner.rewrites.eliminate import eliminate_indices
from coiterate.planner.rewrites.expand import (
    sum_addends_apart,
    sum_defaults_apart,
    sum_entries_alone,
)
from coiterate.planner.rewrites.flatten import WAIVABLY_IN_RANGE, Reduction, reduction_of
from coiterate.planner.rewrites.renaming import fresh_names, rename
from coiterate.planner.rewrites.semirings import SUMS


def regroup_reduction(node: Node, context: Context) -> Iterator[Alternative]:
    """Yields the other ways to compute a reduction, or one that is cut to narrower integers.

    Each has the node's values, and its presence too wherever the result depends on that.
    """
    is_cut = isinstance(node, Cast) and {node.dtype.kind, node.children[0].dtype.kind} <= {"i", "u"}
    if (reduction := reduction_of(node.children[0] if is_cut else node, context)) is None:
        return
    keeps_presence = context.needs_presence(node)
    kept_bytes = node.dtype.itemsize if is_cut else None
    found = list(_regroup(reduction, context, keeps_presence, kept_bytes))
    if context.may_waive and not context.distrusted.isdisjoint(IN_RANGE):
        found += _in_wider_floats(reduction, context, keeps_presence)
    if reduction.ufunc in DECISIVE and not keeps_presence:
        found += _by_counting(reduction, context)
    if reduction.ufunc in ADDITIONS and not keeps_presence:
        found += sum_entries_alone(reduction, context)
    if reduction.ufunc is np.logaddexp and node.dtype.char in "fd":
        found += _shifted_by_maximum(node, context)
    for new, premises in found:
        new = cast(new, node.dtype)
        if new.fill != node.fill and not keeps_presence:
            new = present(new)
        if new is not node and new.indices == node.indices and (new.fill or not keeps_presence):
            yield Alternative(new, premises)


def as_one_any(root: Node, context: Context) -> Node:
    """Gives a dense bool result that holds several `any` as one flat `any`, in standard order.

        any(j, A[i,j] & any(k, B[j,k])) & m[i]  ->  any(j, k, A[i,j] & B[j,k] & m[i])

    The two are always equal. Any other expression is returned as it is.
    """
    whole = reduction_of(root, context) or Reduction(np.logical_or, (), root)
    if context.sparse_result or root.dtype != BOOL or whole.ufunc is not np.logical_or:
        return root
    form = contraction_of(whole, context, keeps_presence=False)
    return form.flat if form and len(form.bound) > 1 else root


def _regroup(
    reduction: Reduction, context: Context, keeps_presence: bool, kept_bytes: int | None = None
) -> Iterator[Alternative]:
    """Yields the normal form as one step and as several, and each of those summed by terms."""
    if (form := contraction_of(reduction, context, keeps_presence, kept_bytes)) is None:
        return
    semiring, flat = form.semiring, form.flat
    # The search takes the factors out of a sum by itself, as each loop order allows.
    is_searched = semiring.add in ADDITIONS
    steps = None
    if not is_searched or (len(form.bound) > 1 and len(flat.indices) + len(form.bound) > 2):
        steps = eliminate_indices(form, context.extents)
    # With a lone factor that has not changed, conditions do better in their own `where`.
    is_lone = len(form.factors) == 1 and form.factors[0] in parts(reduction.body)
    is_lone = is_lone and Select in map(type, parts(reduction.body))
    may_gain = form.bound != reduction.bound or not (is_lone and form.masks)
    written = in_standard_order(factors_of(reduction.body))
    is_as_written = is_searched and [*form.masks, *form.factors] == written
    if may_gain and not is_as_written:
        yield Alternative(_with_hidden_nan(flat, form, context), form.premises)
    if steps is not None:
        nested = _with_nested_branches(steps) if is_searched else _with_nested_leaves(steps, form)
        if nested is not steps:
            yield Alternative(_with_hidden_nan(nested, form, context), form.premises)
        yield Alternative(_with_hidden_nan(steps, form, context), form.premises)
    if semiring is SUMS:
        for whole in (flat,) if steps is None else (flat, steps):
            for expand in sum_addends_apart, sum_defaults_apart:
                expanded, premises = _expand_steps(whole, expand, context, keeps_presence)
                if expanded is not whole:
                    yield Alternative(expanded, form.premises + premises)


def _with_nested_branches(steps: Node) -> Node:
    """Leaves it to the search whether to store two matrices that the last step multiplies.

    A cycle splits into two such branches, and each can be made a row at a time in a workspace.
    """
    factors = factors_of(steps.body) if isinstance(steps, Fold) else []
    branches = [part for part in factors if isinstance(part, Separate) and len(part.indices) > 1]
    if len(branches) < 2 or any(Separate in map(type, parts(b.children[0])) for b in branches):
        return steps
    return substitute(steps, {branch: branch.children[0] for branch in branches})


def _with_nested_leaves(steps: Node, form: Contraction) -> Node:
    """Leaves it to the search whether to store the reduction of an operand that is read twice.

        t[i] = max(j, A[i,j]); y[k] = max(i, A[i,k] + t[i])
        ->  y[k] = max(i, A[i,k] + max(j, A[i,j]))

    Nested, the two reads can share one walk over the operand's entries. The search nests a sum in
    this way by itself, but it cannot take a factor out of a `min` or `max`.
    """
    reads = [factor for factor in form.factors if isinstance(factor, Read) and factor.vanishes]
    n_reads = Counter(read.source for read in reads)
    repeated = [read for read in reads if n_reads[read.source] > 1]
    given, leaves = set(parts(form.flat)), dict[Node, Node]()
    for step in parts(steps):
        if isinstance(step, Separate) and step not in given:
            bodies = [part.body for part in parts(step) if isinstance(part, Fold)]
            if bodies and bodies[0] in repeated:
                leaves[step] = step.children[0]
    return substitute(steps, leaves)


def _expand_steps(
    whole: Node,
    expand: Callable[[Fold, Context], Alternative | None],
    context: Context,
    keeps_presence: bool,
) -> Alternative:
    """Applies an expansion to each step of a contraction that has a use for it.

    Splitting and expanding may pay only together, as in `(X[i,j] - m[j]) * (X[i,k] - m[k]) * x[k]`.
    """
    premises: list[Premise] = []
    given = set(parts(context.root)) - {whole}
    steps = {whole, *(part.children[0] for part in parts(whole) if isinstance(part, Separate))}

    def visit(node: Node) -> Node:
        if node in given:
            return node
        new = node.over(tuple(map(visit, node.children)))  # noqa: F821, deleted below
        if isinstance(new, Separate) and isinstance(new.children[0], Separate):
            return new.children[0]
        if isinstance(new, Fold) and node in steps:
            is_sparse = context._replace(root=whole, sparse_result=keeps_presence).needs_presence(
                node
            )
            if found := expand(new, context._replace(root=new, sparse_result=is_sparse)):
                premises.extend(found.premises)
                return found.node
        return new

    expanded = visit(whole)
    del visit  # it refers to itself, and would keep the search alive until a collection
    return Alternative(expanded, tuple(premises))


def _with_hidden_nan(regrouped: Node, form: Contraction, context: Context) -> Node:
    """Puts back the NaN that a min-max or max-min form skips beside its absent factors.

    As written, every coordinate counts, so a factor's NaN spoils each result that it can reach.
    """
    facts, semiring, dtype = context.facts, form.semiring, regrouped.dtype
    found = [regrouped]
    for factor, *masks in form.nan_sources:
        is_nan = apply(
            facts, np.isnan, [factor.children[0] if isinstance(factor, Present) else factor]
        )
        choices = is_nan, scalar(literal(dtype.type(np.nan)), dtype), semiring.absent_zero(dtype)
        spoilt = Select(dtype, semiring.zero(dtype), choices, default_branch(facts, is_nan))
        product = semiring.product((*masks, spoilt))
        bound = tuple(index for index in form.bound if index in product.indices)
        if bound:
            reached = form._replace(bound=bound, factors=(spoilt,), masks=tuple(masks))
            product = eliminate_indices(reached, context.extents) or semiring.total(bound, product)
        found.append(separate(product) if bound else product)
    return reduce(lambda a, b: apply(facts, semiring.add, [a, b]), found)


def _in_wider_floats(
    reduction: Reduction, context: Context, keeps_presence: bool
) -> Iterator[Alternative]:
    """Regroups in a dtype of far greater range, once this one's has been passed.

    That is slow, so it is offered only as a regrouping that needs a large gain.
    """
    wider = wider_float(reduction.body.dtype)
    if wider is None or reduction.ufunc not in (np.add, np.maximum):
        return
    trusting = context._replace(distrusted=context.distrusted.difference(IN_RANGE))
    wide = reduction._replace(body=cast(reduction.body, wider))
    for node, premises in _regroup(wide, trusting, keeps_presence):
        if any(premise.check in IN_RANGE and not premise.is_waivable for premise in premises):
            others = tuple(premise for premise in premises if premise.check not in IN_RANGE)
            yield Alternative(node, others + WAIVABLY_IN_RANGE)


def _shifted_by_maximum(fold: Node, context: Context) -> Iterator[Alternative]:
    """Takes a fold by `logaddexp` with one `exp` for each term, and one `log1p` in all.

        reduce(logaddexp, j, x[j])  ->  m = max(j, x[j]); m + log(sum(j, exp(x[j] - m)))

    The terms that equal `m` are counted apart, so that `log1p` keeps the digits of the others.
    """
    if not isinstance(fold, Fold):
        return
    facts, dtype, bound = context.facts, fold.dtype, fold.bound
    zero, one = scalar(zero_of(dtype), dtype), SUMS.one(dtype)
    # The maximum lies inside the sums, so it needs indices of its own.
    names = fresh_names(bound, {k for part in parts(context.root) for k in part.indices})
    peak = reduce_over(
        facts, np.maximum, tuple(names.get(k, k) for k in bound), rename(fold.body, names)
    )
    shift = Select(
        dtype, None, (apply(facts, np.isfinite, [present(peak)]), present(peak), zero), 0
    )
    below = apply(facts, np.subtract, [fold.body, shift])
    is_peak = apply(facts, np.equal, [below, zero])
    others = where(facts, is_peak, zero, apply(facts, np.exp, [below]))
    n_peaks, rest = (present(reduce_over(facts, np.add, bound, n)) for n in (is_peak, others))
    excess = apply(facts, np.add, [apply(facts, np.subtract, [cast(n_peaks, dtype), one]), rest])
    total = apply(facts, np.add, [shift, apply(facts, np.log1p, [excess])])
    is_sparse = fold.fill is not None and context.needs_presence(fold)
    yield Alternative(only_where(has(peak), total, fold.fill) if is_sparse else total)


def _by_counting(reduction: Reduction, context: Context) -> Iterator[Alternative]:
    """Finds an `any` or `all` from how many coordinates would decide it, which can go by terms.

    any(j, (A[i,j] == 0) & b[j])  ->  sum(j, (A[i,j] == 0) & b[j]) > 0
    """
    facts, decisive, body = context.facts, DECISIVE[reduction.ufunc], reduction.body
    entries, default = default_of(body, frozenset(reduction.bound))
    if entries is NO_ENTRIES or isinstance(default, Absent):
        return
    flags = body if decisive else apply(facts, np.logical_not, [body])
    counting = Reduction(np.add, reduction.bound, cast(flags, INT64))
    none = scalar(zero_of(INT64), INT64)
    for count, premises in list(_regroup(counting, context, keeps_presence=False))[-1:]:
        test = apply(facts, np.greater if decisive else np.equal, [count, none])
        yield Alternative(cast(test, BOOL), premises)
