"""Reads a text that ends in `return`, and finds the lines that compute each of its names.

    t[i] = A[i,j] * x[j]; u[i] = 2 * t[i]; s = sum(i, t[i]); return u, s

needs `t[i] = A[i,j] * x[j]; s = sum(i, t[i])` for `s`. Each result is planned from such a text of
its own, so returning one name cannot change another.
"""

import ast
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from coiterate.planner.language.scalars import subscripts_of
from coiterate.planner.language.spellings import ASSIGNMENT
from coiterate.planner.language.text import Text
from coiterate.planner.records import record

RETURN = "`return` takes the names of assignments, as in `return s, q`"


class Line(NamedTuple):
    """One assignment of a script."""

    number: int
    statement: ast.Assign | ast.AugAssign
    text: str
    reads: frozenset[str]  # the operands, definitions and indices whose values it needs
    mentions: frozenset[str]  # those, its own name and its functions
    index_arrays: frozenset[str]


@record
class Script:
    """Assignments to distinct names, and the names to return."""

    text: str
    lines: dict[str, Line]  # by the name assigned, in order
    returned: tuple[str, ...]
    is_tuple: bool
    mentions: frozenset[str]
    existing: frozenset[str]  # the names that are read before they are assigned, or updated

    @cached_property
    def variables(self) -> frozenset[str]:
        """The names that some line assigns or reads. Another may call a function of that name."""
        return frozenset(self.lines).union(*[line.reads for line in self.lines.values()])

    @cached_property
    def names_to_store(self) -> tuple[str, ...]:
        """The returned names, and the definitions that several of the others use, in order."""
        found = set(self.returned)
        for name in reversed([name for name in self.lines if name not in found]):
            if sum(name in self.definitions_of(other, found) for other in found) > 1:
                found.add(name)
        return tuple(name for name in self.lines if name in found)

    def definitions_of(self, name: str, operands: Collection[str]) -> list[str]:
        """Lists the earlier lines that a line needs, in order. It reads `operands` as they are."""
        found = {name}
        for other, line in reversed(self.lines.items()):
            if other in found:
                found.update(self.assigned_before(line, line.reads).difference(operands))
        return [other for other in self.lines if other in found and other != name]

    def assigned_before(self, line: Line, names: Collection[str]) -> set[str]:
        """Picks out the names that earlier lines assign."""
        return {k for k in names if k in self.lines and self.lines[k].number < line.number}

    def line_as_seen_from(self, reader: str, name: str) -> Line:
        """Gives a line as a definition for a later one, the `reader`.

        It may read an array that is written between the two, which then goes by its `old_name`.
        """
        line = self.lines[name]
        stale = self.assigned_before(self.lines[reader], line.reads)
        if not (stale := stale - self.assigned_before(line, line.reads)):
            return line
        source = Text(line.text)
        text = source.text
        nodes = [node for node in _variables(source.statements()[0]) if node.id in stale]
        for node in sorted(nodes, key=source.span, reverse=True):
            start, end = source.span(node)
            text = text[:start] + self.old_name(node.id) + text[end:]
        source = Text(text)
        return _read_line(source.statements()[0], line.number, source)[1]

    def old_name(self, name: str) -> str:
        """Gives an unused name for the values that an array had before it was written."""
        name = f"old_{name}"
        while name in self.mentions:
            name += "_"
        return name


def read_script(text: str) -> Script | None:
    """Gives None for a text with no `return`. What each line says is left to `parser` to check."""
    source = Text(text)
    statements = source.statements()
    if not (returns := [item for item in statements if isinstance(item, ast.Return)]):
        return None
    if returns[0] is not statements[-1]:
        raise source.error(returns[0], "`return` must be the last line")
    lines: dict[str, Line] = {}
    existing: set[str] = set()
    for statement in statements[:-1]:
        name, line = _read_line(statement, len(lines), source)
        if name in lines:
            raise source.error(statement, f"{name} is assigned twice; give each its own name")
        lines[name] = line
        if any(name in earlier.reads for earlier in lines.values()):
            existing.add(name)
    _refuse_assigned_indices(lines, source)
    script = Script(
        text=text,
        lines=lines,
        returned=_read_returned(returns[0], lines, source),
        is_tuple=isinstance(returns[0].value, ast.Tuple),
        mentions=frozenset().union(*[line.mentions for line in lines.values()]),
        existing=frozenset(existing),
    )
    used = {k for name in script.returned for k in (name, *script.definitions_of(name, ()))}
    for name, line in lines.items():
        if name in existing and name not in script.returned:
            fault = f"{name} is updated, or read before it is assigned, so it must be returned"
            raise source.error(line.statement, fault)
        for array in script.assigned_before(line, line.index_arrays):
            raise source.error(
                line.statement, f"an index array is an operand; compute {array} first"
            )
        if name not in used:
            raise source.error(line.statement, f"{name} is neither used nor returned")
    return script


def _read_line(statement: ast.stmt, number: int, source: Text) -> tuple[str, Line]:
    """Gives the name that a statement assigns, and the names in it."""
    match statement:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            assigned = target.value if isinstance(target, ast.Subscript) else target
        case _:
            raise source.error(statement, ASSIGNMENT)
    if not isinstance(assigned, ast.Name):
        raise source.error(target, "the left side is one name with its indices, as in `C[i,j]`")
    is_update = isinstance(statement, ast.AugAssign)
    start, end = source.span(statement)
    subscripts = [node.slice for node in ast.walk(statement) if isinstance(node, ast.Subscript)]
    inner = [
        node.value for s in subscripts for node in ast.walk(s) if isinstance(node, ast.Subscript)
    ]
    return assigned.id, Line(
        number=number,
        statement=statement,
        text=source.text[start:end],
        reads=frozenset(n.id for n in _variables(statement) if is_update or n is not assigned),
        mentions=frozenset(n.id for n in ast.walk(statement) if isinstance(n, ast.Name)),
        index_arrays=frozenset(node.id for node in inner if isinstance(node, ast.Name)),
    )


def _refuse_assigned_indices(lines: dict[str, Line], source: Text) -> None:
    """Refuses an index with a line's name, whose keyword would be taken for its extent."""
    for node in (node for line in lines.values() for node in ast.walk(line.statement)):
        for item in subscripts_of(node) if isinstance(node, ast.Subscript) else ():
            if isinstance(item, ast.Name) and item.id in lines:
                raise source.error(item, f"{item.id} is both assigned to and an index; rename one")


def _variables(statement: ast.stmt) -> list[ast.Name]:
    """Lists the names in a statement, but for those of the functions that it calls."""
    nodes = list(ast.walk(statement))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return [node for node in nodes if isinstance(node, ast.Name) and node not in called]


def _read_returned(last: ast.Return, lines: Collection[str], source: Text) -> tuple[str, ...]:
    """Gives the names after `return`, and refuses anything but distinct names of lines."""
    items = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
    names: list[str] = []
    for item in items or [None]:
        if not isinstance(item, ast.Name):
            raise source.error(item or last, RETURN)
        if item.id not in lines:
            raise source.error(item, f"{item.id} is not assigned; {RETURN}")
        if item.id in names:
            raise source.error(item, f"{item.id} is returned twice")
        names.append(item.id)
    return tuple(names)
