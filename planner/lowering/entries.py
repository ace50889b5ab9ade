"""Tells what is sure to hold in the lanes of a loop that walks an operand's entries."""

from coiterate.planner.algebra.expressions import Cast, Fold, Has, Map, Node, Read, Select, parts
from coiterate.planner.lattice.coverage import Coverage
from coiterate.planner.lattice.sources import Iterate, LaneSource, ungated


def walked_entries(source: LaneSource) -> Read | None:
    """Gives the read whose last sparse level a source walks, under any gates."""
    walk = ungated(source)
    if not isinstance(walk, Iterate) or walk.window:
        return None
    return walk.read if walk.level == walk.read.source.n_carrying - 1 else None


def is_present_at_entries(root: Node, read: Read, coverage: Coverage) -> bool:
    """Tells whether a node is sure to be present wherever a read has an entry.

    So is `sum(k, A[i,k] * x[k])` at the entries of `A[i,j]`, each of which gives it a term.
    """
    found: set[Node] = set()
    entry = read.structure.subscripts
    for node in reversed(parts(root)):
        flags = [child in found for child in node.children]
        match node:
            case _ if node.fill is None:
                is_present = True
            case Read():
                is_present = node.source is read.source and node.structure.subscripts == entry
            case Map():
                is_present = (all if node.deciders else any)(c in found for c in node.carriers)
            case Select(children=(condition, *_)):
                is_present = flags[1] and (flags[2] or (isinstance(condition, Has) and flags[0]))
            case Fold():
                is_present = flags[0] or any(
                    is_present_at_entries(node.body, own, coverage)
                    for own in reads_that_pass(node, read, coverage)
                )
            case _:
                is_present = isinstance(node, Cast | Has) and flags[0]
        if is_present:
            found.add(node)
    return root in found


def reads_that_pass(fold: Fold, read: Read, coverage: Coverage) -> list[Read]:
    """Lists a fold's reads that come to the entry of `read`, as the fold's indices run.

    Such a read differs from the other only where it has one of those indices alone, and each once.
    """

    def passes(own: Read) -> bool:
        pairs = list(zip(own.structure.subscripts, read.structure.subscripts, strict=True))
        free = [mine for mine, _ in pairs if not set(fold.bound).isdisjoint(mine.indices)]
        return (
            all(mine == theirs or mine in free for mine, theirs in pairs)
            and sorted(subscript.bare or "" for subscript in free) == sorted(fold.bound)
            and all(coverage.covers(own, index) for index in fold.bound)
        )

    reads = [part for part in parts(fold.body) if isinstance(part, Read)]
    return [own for own in reads if own.source is read.source and passes(own)]
