"""Finds an expression's *default*: its value wherever its sparse operands have no entry.

A fill is a default that is one number. That of `maximum(A[i,j], c[j])` is `maximum(0, c[j])`, which
varies, but costs only the columns to compute.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from coiterate.planner.algebra.elementwise import BOOL, FALSE, absent, either, has
from coiterate.planner.algebra.expressions import Absent, Cast, Map, Node, Present, Select, parts

NO_ENTRIES = absent(FALSE, BOOL)


class Default(NamedTuple):
    """An expression equals `value` wherever `entries` is false."""

    entries: Node  # a bool that is absent where it is false
    value: Node


def default_of(
    root: Node, along: frozenset[str], may_spread: Callable[[Node], bool] = lambda _: True
) -> Default:
    """Splits an expression into where its sparse parts have entries, and its value elsewhere.

    Only parts with an index in `along` count. One that lacks an index of a part beside it, like the
    sum in `A[i,j] > sum(k, A[i,k])`, would put entries along whole fibers. It stays in the default
    instead, if `may_spread` is true of it.
    """

    def spreads(node: Node, part: Default, widest: frozenset[str]) -> bool:
        """Tells whether a part lacks an index of a wider one, and may stay in the default."""
        return part.entries is not NO_ENTRIES and part.entries.indices < widest and may_spread(node)

    def split(node: Node) -> Default:
        if not node.indices & along:
            return Default(NO_ENTRIES, node)
        own = Default(NO_ENTRIES, node)
        if node.vanishes and node.fill is not None:
            own = Default(has(node), absent(node.fill, node.dtype))
        if not isinstance(node, Map | Cast | Select | Present):
            return own
        found = [done[child] for child in node.children]
        widest = max((part.entries.indices for part in found), key=len)
        # Where a decider is absent, so is the node: the entries of the others cannot spread it.
        if isinstance(node, Map) and any(isinstance(found[n].value, Absent) for n in node.deciders):
            return own
        arguments = [
            Default(NO_ENTRIES, child) if spreads(child, part, widest) else part
            for child, part in zip(node.children, found, strict=True)
        ]
        values = tuple(part.value for part in arguments)
        value = node.over(values)
        if isinstance(node, Select) and node.default and isinstance(values[0], Absent):
            value = values[node.default]
        if own.entries is not NO_ENTRIES and _is_absent(value):
            return own
        return Default(reduce(either, [part.entries for part in arguments]), value)

    done: dict[Node, Default] = {}
    for node in reversed(parts(root)):  # from the leaves up, since recursion could go too deep
        done[node] = split(node)
    return done[root]


def _is_absent(node: Node) -> bool:
    """Tells whether a node is absent everywhere, given which of its children are `Absent`."""
    gone = [isinstance(child, Absent) for child in node.children]
    return isinstance(node, Absent) or follows_absence(node, gone)


def follows_absence(node: Node, gone: list[bool]) -> bool:
    """Tells whether a node must be absent where the children flagged in `gone` are all absent."""
    if node.fill is None or not isinstance(node, Map | Cast | Select):
        return False
    if isinstance(node, Select):
        return (gone[1] and gone[2]) or (node.default > 0 and gone[0] and gone[node.default])
    if isinstance(node, Map):
        flags = [gone[node.children.index(child)] for child in node.carriers]
        return any(flags) if node.deciders else all(flags)
    return gone[0]
