"""Expands a loop's lattice into its cases, one at a time, since there may be 2**n of them."""

from collections.abc import Iterator, Sequence

from coiterate.planner.algebra.expressions import Absent, Complete, Map, Node, Read, Select, parts

Case = frozenset[str]


def cases_of(bodies: Sequence[Node], index: str) -> Iterator[Case]:
    """Supersets first."""
    reads = [node for body in bodies for node in parts(body) if isinstance(node, Read)]
    names = list(dict.fromkeys(read.text for read in reads if _counts(read, index)))
    pending = [(0, frozenset(names), Case())]
    while pending:
        n, allowed, required = pending.pop()
        done: dict[Node, Case | None] = {}
        case = _united([_largest(body, index, allowed, done) for body in bodies])
        if case is None or not required <= case:
            continue
        yield case
        # Each further case keeps this one's first few accesses and lacks the next.
        for place in range(n, len(names)):
            if names[place] in case:
                pending.append((place + 1, case - {names[place]}, required))
                required |= {names[place]}


def _counts(read: Read, index: str) -> bool:
    return any(
        not level.dense and index in subscript.indices
        for level, subscript in zip(read.source.layout, read.by_level, strict=True)
    )


def _united(cases: Sequence[Case | None]) -> Case | None:
    found = [case for case in cases if case is not None]
    return Case().union(*found) if found else None


def _largest(node: Node, index: str, allowed: Case, done: dict[Node, Case | None]) -> Case | None:
    """The accesses that matter when the `allowed` ones are present; None if the node is absent."""
    if node not in done:
        below = [_largest(child, index, allowed, done) for child in node.children]
        case = _united(below)
        match node:
            case Read() if _counts(node, index):
                case = Case([node.text]) if node.text in allowed else None
            case Absent():
                case = None
            case _ if node.fill is None or not below:
                case = case or Case()
            case Map():
                carried = [done[child] is not None for child in node.carriers]
                case = case if (all if node.deciders else any)(carried) else None
            case Select() if node.default and below[0] is None:
                case = below[node.default]
            case Select() | Complete() if below[1] is None and below[2] is None:
                case = None
        done[node] = case
    return done[node]
