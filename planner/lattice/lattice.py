"""The lattice of an expression: where it is present, in terms of where its accesses are.

This is the one statement of those rules. `cases` expands it and `join_tree` prices it. It stays
factored, so 32 terms make one union of 32 parts and not 2**32 cases. It is given one operation at
a time: a part that is a `Node` stands for that node's own lattice.
"""

from typing import NamedTuple, TypeAlias

from coiterate.planner.algebra.expressions import (
    Absent,
    Between,
    Complete,
    Fold,
    Map,
    Node,
    Read,
    Select,
)


class Stored(NamedTuple):
    """Present where an access has an entry, or where a comparison of indices is true."""

    access: Read | Between


class Everything(NamedTuple):
    """Present everywhere. The `observed` nodes bear on the value alone."""

    observed: tuple[Node, ...] = ()


class Union(NamedTuple):
    """Present where any of the parts is, and so nowhere if it has none."""

    parts: tuple["Lattice | Node", ...]


class Intersection(NamedTuple):
    """Present where all of the parts are."""

    parts: tuple["Lattice | Node", ...]


Lattice: TypeAlias = Stored | Everything | Union | Intersection


def lattice_of(node: Node) -> Lattice:
    """Says where a node is present, in terms of its children."""
    if node.fill is None:
        return Stored(node) if isinstance(node, Read) else Everything(node.children)
    match node:
        case Read() | Between():
            return Stored(node)
        case Absent():
            return Union(())
        case Map(deciders=()):
            return Union(tuple(node.carriers))
        case Map():
            others = tuple(c for n, c in enumerate(node.children) if n not in node.deciders)
            return Intersection((*node.carriers, Everything(others)))
        case Select(children=(condition, if_true, if_false)) if node.default:
            usual, other = (if_true, if_false) if node.default == 1 else (if_false, if_true)
            unchanged = Intersection((usual, Everything((condition,))))
            return Union((unchanged, Intersection((condition, other))))
        case Select(children=(first, a, b)) | Complete(children=(first, a, b)):
            return Intersection((Union((a, b)), Everything((first,))))
    return Union(node.children[:1])


def conjuncts(root: Lattice | Node) -> list[Node | Union]:
    """Lists the reads, relations, reductions and unions that are present wherever the root is.

    For `A[i,j] * (i < j) * (B[i,j] + C[i,j])` those are `A`, the comparison, and the union.
    """
    found: list[Node | Union] = []
    pending, seen = [root], set()
    while pending:
        match part := pending.pop():
            case Node() if part.fill is not None and part not in seen:
                seen.add(part)
                if isinstance(part, Read | Between | Fold):
                    found.append(part)
                else:
                    pending.append(lattice_of(part))
            case Intersection():
                pending += part.parts
            case Union():
                possible = tuple(item for item in part.parts if not _is_nothing(item))
                if len(possible) == 1:
                    pending += possible
                else:
                    found.append(Union(possible))
    return found


def _is_nothing(part: Lattice | Node) -> bool:
    """Tells whether a part is `Absent`, or an intersection that has such a part."""
    if isinstance(part, Intersection):
        return any(map(_is_nothing, part.parts))
    return isinstance(part, Absent)
