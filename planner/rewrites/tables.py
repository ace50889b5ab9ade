"""Finds the parts that an index array makes a loop compute again for each use of a label.

    sum(j, M[g[i], j]**2)  ->  t[c] = sum(j, M[c,j]**2); t[g[i]]

The two are always equal. The table has one entry for each row of `M`, however long `g` is.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np

from coiterate.planner.algebra.expressions import Map, Node, Read, Scalar, parts, rewrite
from coiterate.planner.algebra.products import product_of
from coiterate.planner.algebra.typecheck import Lookup
from coiterate.planner.language.syntax import Indirect, Subscript, dimension_index
from coiterate.planner.program.in_place import may_raise
from coiterate.planner.program.sizes import base_name, extent_of
from coiterate.planner.rewrites.alternatives import Context
from coiterate.planner.rewrites.blocks import RENAMABLE
from coiterate.planner.rewrites.renaming import fresh_names, with_subscripts
from coiterate.planner.rewrites.semirings import SUMS


def table_of(part: Node, context: Context) -> Lookup | None:
    """Gives a table for a part that uses some indices only through one index array, if any does."""
    labels = _labels_in(part) if part.children and context.may_add_indices else []
    if not (labels and all(isinstance(node, RENAMABLE) for node in parts(part))):
        return None
    if any(map(_may_refuse_values, parts(part))):
        return None  # a table would also compute it for the rows that no label picks
    reads = [node for node in parts(part) if isinstance(node, Read)]
    return next(filter(None, (_table_by(label, part, reads, context) for label in labels)), None)


def table_in_sum(
    bound: tuple[str, ...], factors: Sequence[Node], context: Context
) -> tuple[Lookup, list[Node]] | None:
    """Finds a table for the gathered factors of a sum. Gives it with the factors that are left.

    sum(i, j, w[i] * M[g[i], j]**2)  ->  t[c] = sum(j, M[c,j]**2); sum(i, w[i] * t[g[i]])
    """
    gathered = [factor for factor in factors if _labels_in(factor)]
    others = [factor for factor in factors if factor not in gathered]
    kept = {k for factor in gathered for label in _labels_in(factor) for k in label.indices}
    kept.update(*[factor.indices for factor in others])
    inner = tuple(k for k in bound if k not in kept and any(k in f.indices for f in gathered))
    lookup = table_of(SUMS.total(inner, product_of(gathered)), context) if inner else None
    return (lookup, others) if lookup and lookup.table.fill is None else None


def _may_refuse_values(node: Node) -> bool:
    """Tells whether a node may raise an error for some values of its operands and not others."""
    if not (isinstance(node, Map) and may_raise(node.ufunc, node.dtype)):
        return False
    return not (node.ufunc is np.power and isinstance(node.children[1], Scalar))


def _labels_in(root: Node) -> list[Indirect[Node]]:
    """Lists the distinct subscripts under a node that are read from index arrays."""
    subscripts = [
        item for part in parts(root) if isinstance(part, Read) for item in part.subscripts
    ]
    return list(dict.fromkeys(item for item in subscripts if isinstance(item, Indirect)))


def _table_by(
    label: Indirect[Node], part: Node, reads: list[Read], context: Context
) -> Lookup | None:
    """Gives the table of a part for each value of one subscript, if that is the smaller."""
    hidden = frozenset(label.indices)
    uses = [
        (read, dimension)
        for read in reads
        for dimension, subscript in enumerate(read.subscripts)
        if not hidden.isdisjoint(subscript.indices)
    ]
    if not (hidden and hidden <= part.indices) or any(r.subscripts[n] != label for r, n in uses):
        return None
    if not all(read.source.label and read.source.can_be_copied for read, _ in uses):
        return None  # only an operand's dimensions have indices of their own
    if any(any(view.kind) for read, _ in uses for view in read.source.views):
        return None
    name = dimension_index(uses[0][0].source.label, uses[0][1])
    n_labels = math.prod(context.extents[base_name(index)] for index in hidden)
    if context.extents[name] > n_labels / 2:
        return None
    lengths = [read.source.shape[n] - extent_of(name) for read, n in uses]
    if not all(context.facts.ask_size(operator.eq, length) for length in lengths):
        return None
    taken = {index for node in parts(part) for index in node.indices}
    own = Subscript(((fresh_names([name], taken).get(name, name), 1),))

    def rule(node: Node) -> Node:
        if isinstance(node, Read) and label in node.subscripts:
            return with_subscripts(node, [own if s == label else s for s in node.subscripts])
        return node

    others = {index: Subscript(((index, 1),)) for index in sorted(part.indices - hidden)}
    return Lookup(rewrite(part, rule), {own.indices[0]: label, **others}, is_required=False)
