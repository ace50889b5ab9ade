"""Makes one index of two that always come together, so that short rows become long ones.

    G[e,q,d] = sum(a, u[e,a] * B[e,a,q,d])  ->  G[e,p] = sum(a, u[e,a] * B[e,a,p])
    sum(q, d, G[e,q,d]**2)                  ->  sum(p, G[e,p]**2)

The two are equal if each operand's rows along `d` follow one another in memory.
"""

import operator
from collections.abc import Iterator

from coiterate.planner.algebra.expressions import Fold, Node, Read, parts, reads_in, rewrite
from coiterate.planner.formats.layouts import dense_levels
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.program.constants import Facts
from coiterate.planner.program.sizes import extent_of, extent_symbol, joined_index
from coiterate.planner.rewrites.alternatives import Alternative, Context
from coiterate.planner.rewrites.blocks import RENAMABLE
from coiterate.planner.schedule.step import Goal

LONG_ROW = 32  # items, from which a longer row would gain nothing


def join_result_indices(goal: Goal, extents: dict[str, float], facts: Facts) -> Goal | None:
    """Joins the last two indices of a row-major array, if it can."""
    pair, rank = goal.indices[-2:], len(goal.indices)
    is_row_major = goal.dense and rank > 1 and goal.layout == dense_levels(range(rank))
    if not (is_row_major and (node := _with_one_index(goal.node, pair, extents, facts))):
        return None
    indices = (*goal.indices[:-2], joined_index(*pair))
    return goal._replace(node=node, indices=indices, layout=dense_levels(range(rank - 1)))


def join_reduced_indices(fold: Node, context: Context) -> Iterator[Alternative]:
    """Joins two of a reduction's indices, if it can."""
    if not (isinstance(fold, Fold) and len(fold.bound) > 1):
        return
    pairs = [tuple(item.bare or "" for item in read.subscripts[-2:]) for read in reads_in(fold)]
    for pair in dict.fromkeys(pair for pair in pairs if len(set(pair) & set(fold.bound)) == 2):
        if body := _with_one_index(fold.body, pair, context.extents, context.facts):
            bound = (*(k for k in fold.bound if k not in pair), joined_index(*pair))
            yield Alternative(fold.like(bound, body))


def _with_one_index(
    root: Node, pair: tuple[str, ...], extents: dict[str, float], facts: Facts
) -> Node | None:
    """Gives an expression with one free index in place of a pair, if it has such a form."""
    outer, inner = pair
    joined, nodes = joined_index(outer, inner), parts(root)
    is_written = all(map(str.isidentifier, pair)) and extent_symbol(joined) in facts.arguments
    if not is_written or extents[inner] >= LONG_ROW:
        return None
    reads = [read for read in reads_in(root) if not read.indices.isdisjoint(pair)]
    if not (reads and all(isinstance(node, RENAMABLE) for node in nodes)):
        return None
    if not all(read in nodes and _has_long_rows(read, pair, facts) for read in reads):
        return None
    extents[joined] = extents[outer] * extents[inner]

    def rule(node: Node) -> Node:
        if not (isinstance(node, Read) and node in reads):
            return node
        # The last subscript runs on into the rows that follow.
        subscripts = *node.subscripts[:-2], Subscript(()), Subscript(((joined, 1),))
        return Read(node.dtype, node.fill, (), node.source, subscripts, node.text)

    return rewrite(root, rule)


def _has_long_rows(read: Read, pair: tuple[str, ...], facts: Facts) -> bool:
    """Tells whether a read has the pair last and nowhere else, with its items evenly spaced."""
    *others, outer, inner = (Subscript(()), *read.subscripts)
    source, extent = read.source, extent_of(pair[1])
    if (outer.bare, inner.bare) != pair or any(any(view.kind) for view in source.views):
        return False
    if any(index in subscript.indices for subscript in others for index in pair):
        return False
    if source.strides is not None:
        return facts.ask_size(operator.eq, source.strides[-2] - source.strides[-1] * extent)
    # Only the tiles of a blocked operand are sure never to be copied into another order.
    is_tile = not source.can_be_copied and source.n_carrying <= len(source.layout) - 2
    return is_tile and facts.ask_size(operator.eq, source.shape[-1] - extent)
