"""Finds the conditions that make part of an expression needless, so that its loops are skipped."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.elementwise import BOOL, COMPARISONS, DECISIVE, FALSE
from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Cast,
    Fold,
    Has,
    Map,
    Node,
    Read,
    Select,
    parts,
    reads_in,
)
from coiterate.planner.algebra.updates import Update
from coiterate.planner.language.syntax import Indirect
from coiterate.planner.lattice.cost_constants import COSTLY_FUNCTION, function_cost
from coiterate.planner.records import record
from coiterate.planner.rewrites.presence import Need, presence_need


class Mask(NamedTuple):
    """Holds where a bool has the wanted value."""

    condition: Node
    wanted: bool


@record
class Marks(Read):
    """The bools beside a marked array. They only repeat where its terms were present."""


Masks: TypeAlias = tuple[Mask, ...]
NO_MASKS: Mapping[Node, Masks] = MappingProxyType({})


def decidable(masks: Masks, bound: tuple[str, ...]) -> Masks:
    """Keeps, once each, the masks whose conditions the loops over `bound` can compute."""
    return tuple(mask for mask in dict.fromkeys(masks) if mask.condition.indices.issubset(bound))


def is_sparse(mask: Mask) -> bool:
    """Tells whether a mask holds only where its condition is present."""
    return mask.wanted and mask.condition.fill == FALSE


def may_mask(nodes: Iterable[Node]) -> bool:
    """Tells quickly whether any of the nodes could spare one of its arguments from being needed."""
    return any(type(node) is Select or (type(node) is Map and node.dtype == BOOL) for node in nodes)


def masks_of_presence(root: Node) -> Masks:
    """Gives the masks that hold wherever the node is present, and that no lattice expresses.

    `where(m[i], A[i,j], 0)` is present only where `m[i]` is true, which depends on its values.
    A condition on a fold's own index says nothing outside it, where that name may be another loop.
    """
    found: dict[Mask, None] = {}
    pending, seen, folded = [root], {root}, set[str]()
    while pending:
        inner: list[Node] = []
        match node := pending.pop():
            case Select(children=(condition, a, b)) if Absent in (type(a), type(b)):
                inner = [a if (wanted := isinstance(b, Absent)) else b]
                if _has_own_values(condition):
                    found |= dict.fromkeys(_with_outer_sides(Mask(condition, wanted)))
            case Map() if node.deciders:
                inner = node.carriers
            case Cast() | Fold() | Update() if node.fill is not None:
                inner = [node.children[0]]
                folded.update(node.bound if isinstance(node, Fold) else ())
        pending += [child for child in inner if child not in seen]
        seen.update(inner)
    return tuple(mask for mask in found if folded.isdisjoint(mask.condition.indices))


def masks_of_use(root: Node, sparse_result: bool) -> dict[Node, Masks]:
    """Gives, for each costly part with any, the masks that hold wherever the result depends on it.

    In `where(m[i], sum(j, A[i,j]), x[i])`, the sum is needed only where `m[i]` is true.
    """
    nodes = parts(root)
    with_costly: set[Node] = set()
    for node in reversed(nodes):
        if _is_costly(node) or not with_costly.isdisjoint(node.children):
            with_costly.add(node)

    def cheap_masks_of(node: Node) -> Masks:
        """Gives the masks of a node's presence whose conditions have no costly part."""
        return tuple(m for m in masks_of_presence(node) if m.condition not in with_costly)

    def masks_on(node: Node, n: int) -> Masks:
        """Gives the masks under which a node's child number `n` matters to it."""
        if isinstance(node, Select) and n:
            return _with_outer_sides(Mask(node.children[0], n == 1))
        if isinstance(node, Update) and n:  # it writes only where its first child is present
            return cheap_masks_of(node.children[0])
        if not (isinstance(node, Map) and len(node.children) == 2):
            return ()
        other, wanted = node.children[1 - n], _undecided_value(node)
        if 1 - n in node.deciders and (own := cheap_masks_of(other)):
            return own  # the product is absent wherever that factor is
        if wanted is None or other.dtype != BOOL or (n == 0 and other in with_costly):
            return ()
        # A skipped part is absent, which leaves this node's value as it was but not its presence.
        matters = presence_need(root, node, sparse_result) > Need.NONE
        return () if matters else _with_outer_sides(Mask(other, wanted))

    found: dict[Node, Masks] = {root: ()}
    for node in nodes:
        for n, child in enumerate(node.children):
            if child in with_costly:
                masks = (*found[node], *filter(_can_be_tested_anywhere, masks_on(node, n)))
                found[child] = tuple(mask for mask in found.get(child, masks) if mask in masks)
    # Every lane loads through a subscript, whatever the masks, so its parts are never skipped.
    subscripts = [s for read in reads_in(root) for s in read.subscripts if isinstance(s, Indirect)]
    for subscript in subscripts:
        found |= dict.fromkeys(parts(subscript.value), ())
    return {node: masks for node, masks in found.items() if masks and _is_costly(node)}


def fillable_folds(root: Node, sparse_result: bool) -> frozenset[Fold]:
    """Finds the folds in which a term that a `where` leaves out may be folded in as the identity.

    That changes only where the fold is present, so nothing in the step may depend on that.
    """
    return frozenset(
        fold
        for fold in parts(root)
        if isinstance(fold, Fold) and fold.body.fill is not None and fold.skips_identities
        if any(map(_is_absent_by_value, fold.descendants))
        if presence_need(root, fold, sparse_result) is Need.NONE
    )


def _is_absent_by_value(node: Node) -> bool:
    """Tells whether a node is a `where` that may be absent, by a condition that is no pattern."""
    may_be_absent = isinstance(node, Select) and node.fill is not None
    return may_be_absent and not isinstance(node.children[0], Has | Between)


def _can_be_tested_anywhere(mask: Mask) -> bool:
    """Tells whether loops that do not walk a mask's operands could search them."""
    return all(read.source.ordered for read in reads_in(mask.condition))


def _is_costly(node: Node) -> bool:
    """Tells whether a node is a fold, or a function that is worth skipping lane by lane."""
    if isinstance(node, Map):
        return function_cost(node.ufunc, node.children[0].dtype) >= COSTLY_FUNCTION
    return isinstance(node, Fold)


def _undecided_value(node: Node) -> bool | None:
    """For an `&` or `|`, gives the value of one side at which the other still matters."""
    return not DECISIVE[node.ufunc] if isinstance(node, Map) and node.ufunc in DECISIVE else None


def _with_outer_sides(mask: Mask) -> Masks:
    """Gives a mask, and those sides of its `&` that have fewer indices than the whole."""
    condition, wanted = mask
    if _undecided_value(condition) is not wanted:
        return (mask,)
    sides = [side for side in condition.children if side.dtype == BOOL and side.fill is None]
    outer = [Mask(side, wanted) for side in sides if side.indices < condition.indices]
    return mask, *(part for side in outer for part in _with_outer_sides(side))


def _has_own_values(condition: Node) -> bool:
    """Tells whether a bool is a comparison or never absent, so may well be false where present."""
    return condition.fill is None or (isinstance(condition, Map) and condition.ufunc in COMPARISONS)
