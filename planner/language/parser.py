"""Reads the text of an assignment into the types of `syntax`. Nothing is evaluated."""

import ast
from collections.abc import Container, Mapping, Sequence

from coiterate.planner import limits
from coiterate.planner.language.definitions import inline_definitions
from coiterate.planner.language.implicit_sums import check_implicit_sum
from coiterate.planner.language.spellings import (
    ASSIGNMENT,
    OPERATORS,
    REDUCTIONS,
    SELECTIONS,
    elementwise_hint,
    is_reduction,
    why_refused,
)
from coiterate.planner.language.subscripts import read_subscript
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Assignment,
    Call,
    Expression,
    IndexValue,
    Indirect,
    Number,
    Operator,
    Reduction,
    Selection,
    Subscript,
    dimension_index,
)
from coiterate.planner.language.text import TOO_DEEP, Text

NO_INDICES: frozenset[str] = frozenset()
Sides = tuple[ast.expr, ast.expr, bool]
"""The left side, the right side, and whether `+=` joins them."""


def parse(text: str, rebound: Container[str] = ()) -> Assignment:
    """Gives the assignment that the text spells, or raises an error that points at the fault.

    `rebound` names the functions that keywords bind, which win over `mean`, `topk` and the like.
    """
    if not isinstance(text, str):
        raise TypeError(f"the expression must be a str, not {type(text).__name__}")
    source = Text(text)
    statements = read_statements(source)
    defined: dict[str, int] = {}
    readers, written = [], []
    for target, value, accumulates in statements:
        try:
            reader = Reader(source, target, value, defined, rebound)
            body = reader.read_terms(value)
        except RecursionError:  # within the limit, but the caller's own stack is deep
            raise source.error(value, "the expression is nested too deeply for the stack") from None
        # A keyword binds one thing, so a function that shares an operand's name is always NumPy's.
        functions = reader.functions - {reader.result, *reader.ranks, *reader.indices}
        assignment = Assignment(
            text,
            reader.result,
            reader.dimensions,
            body,
            accumulates,
            tuple(reader.accesses.values()),
            frozenset(functions),
            tuple(reader.reduced),
            tuple(reader.summed),
            places=reader.places,
        )
        readers.append(reader)
        written.append(assignment)
        defined = defined | {reader.result: len(reader.left)}
    if len(written) == 1:
        return written[0]
    check_definitions(source, statements, readers)
    return inline_definitions(written)


def read_statements(source: Text) -> list[Sides]:
    """Splits each statement into its sides, and refuses any that is not an assignment."""
    found: list[Sides] = []
    for statement in source.statements():
        match statement:
            case ast.Assign(targets=[target], value=value):
                found.append((target, value, False))
            case ast.AugAssign(target=target, op=ast.Add(), value=value):
                found.append((target, value, True))
            case _ if found:
                hint = "put parentheses around a right side of several lines"
                raise source.error(statement, f"{ASSIGNMENT}; {hint}")
            case _:
                break
    if not found:
        raise source.error_at(0, len(source.text), ASSIGNMENT)
    return found


def check_definitions(source: Text, statements: list[Sides], readers: list["Reader"]) -> None:
    """Refuses a name with two meanings, and a definition that is not made once and then used."""
    indices = {index for reader in readers for index in reader.indices}
    ranks: dict[str, int] = {}
    for n, (reader, (target, value, accumulates)) in enumerate(
        zip(readers, statements, strict=True)
    ):
        name, later = reader.result, readers[n + 1 :]
        for operand, rank in reader.ranks.items():
            if operand in indices:
                raise source.error(value, f"{operand} is both an operand and an index; rename one")
            if (first := ranks.setdefault(operand, rank)) != rank:
                raise source.error(value, f"{operand} has rank {rank} here, but {first} earlier")
        if name in indices:
            raise source.error(target, f"{name} is both assigned to and an index; rename one")
        if not later:
            return
        if reader.places:
            raise source.error(target, f"the definition of {name} takes distinct bare indices")
        if any(other.result == name for other in later):
            raise source.error(target, f"{name} is defined twice; give each its own name")
        if name in ranks:
            raise source.error(target, f"{name} is used before it is defined")
        if accumulates:
            raise source.error(target, f"the definition of {name} takes `=`, not `+=`")
        if not any(name in other.ranks for other in later):
            raise source.error(
                target, f"the definition of {name} is unused; to return it, end with `return`"
            )


def subscripts_of(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


class Reader:
    """Reads one statement from Python's syntax tree, and records the names that it meets.

    Its methods raise ExpressionError, which points into the text, for whatever the language does
    not allow or is past one of the `limits`.
    """

    def __init__(
        self,
        source: Text,
        target: ast.expr,
        value: ast.expr,
        defined: Mapping[str, int],
        rebound: Container[str],
    ) -> None:
        """Reads the left side and finds all indices. `defined` has earlier definitions' ranks."""
        self.source, self.defined, self.rebound = source, defined, rebound
        self.indices: dict[str, None] = {}  # dicts serve as sets that keep the order of appearance
        self.reduced: dict[str, None] = {}
        self.summed: dict[str, None] = {}
        self.accesses: dict[str, Access] = {}
        self.n_accesses = 0
        self.ranks: dict[str, int] = {}
        self.functions: set[str] = set()
        self.scopes: list[tuple[str, ...]] = []  # the indices of each enclosing reduction
        self.deepest = 0  # how deep the reductions of the current term nest
        self.free: dict[ast.AST, frozenset[str]] = {}
        self.result, items = self.read_target(target)
        self.left = tuple(self.indices)
        self.find_indices(value, limits.MAX_DEPTH, False)
        self.places: tuple[AnySubscript, ...] = ()
        self.dimensions = self.left  # the index of each of the result's
        if len(items) != len(self.left) or not all(isinstance(item, ast.Name) for item in items):
            self.read_places(items)
        if self.result in self.indices:
            raise source.error(target, f"{self.result} is both the result and an index; rename one")

    def read_target(self, node: ast.expr) -> tuple[str, list[ast.expr]]:
        """Gives the result's name and subscripts, and declares the indices in them."""
        match node:
            case ast.Name():
                return node.id, []
            case ast.Subscript(value=ast.Name(id=result)):
                self.find_indices(node, limits.MAX_DEPTH, False)
                return result, subscripts_of(node)
        raise self.source.error(node, "the left side is one name with its indices, as in `C[i,j]`")

    def read_places(self, items: list[ast.expr]) -> None:
        """Reads a left side that is not distinct bare indices."""
        if len(items) > limits.MAX_RANK:
            raise self.source.error(items[-1], f"the result has over {limits.MAX_RANK} subscripts")
        self.places = tuple(self.read_any_subscript(item, ()) for item in items)
        dimensions: list[str] = []
        for n, place in enumerate(self.places):
            alone = place.bare if place.bare not in dimensions else None
            dimensions.append(alone or dimension_index(self.result, n))
        self.dimensions = tuple(dimensions)
        self.reduced.update({index: None for index in self.left if index not in dimensions})
        if self.dimensions == self.left:  # they were bare after all, as `i + 0` is
            self.places = ()

    def declare_index(self, node: ast.Name) -> None:
        self.indices[node.id] = None
        if len(self.indices) > limits.MAX_INDICES:
            raise self.source.error(node, f"more than {limits.MAX_INDICES} indices")

    def find_indices(self, node: ast.expr, room: int, in_subscript: bool) -> None:
        """Declares each index under a node, which may nest `room` more operations.

        This comes first, since a bare name may precede the subscript that makes it an index.
        """
        match node:
            case ast.Name() if in_subscript:
                self.declare_index(node)
                return
            case ast.Subscript():
                if in_subscript and room < limits.MAX_DEPTH - limits.MAX_ARRAY_DEPTH + 1:
                    fault = f"index arrays are nested more than {limits.MAX_ARRAY_DEPTH} deep"
                    raise self.source.error(node, fault)
                for item in subscripts_of(node):
                    self.find_indices(item, room - 1 if in_subscript else limits.MAX_DEPTH, True)
                return
            case ast.BinOp():
                children = [node.left, node.right]
            case ast.UnaryOp():
                children = [node.operand]
            case ast.Compare():
                children = [node.left, *node.comparators]
            case ast.Call(func=ast.Name(id=name)):
                children = node.args
            case _:
                return
        if not room:
            raise self.source.error(node, TOO_DEEP)
        if isinstance(node, ast.Call) and not node.keywords and name not in self.rebound:
            if is_reduction(name):
                for index in self.reduction_indices(node, name):
                    self.declare_index(index)
            elif name in SELECTIONS:
                self.declare_index(self.selection_index(node, name))
        for child in children:
            self.find_indices(child, room - 1, in_subscript)

    def read_terms(self, node: ast.expr) -> Expression:
        """Reads the right side, and sums each top-level term over its indices not on the left."""
        match node:
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                sides = (self.read_terms(node.left), self.read_terms(node.right))
                return Operator(OPERATORS[type(node.op)], sides)
            case ast.UnaryOp(op=ast.USub()):
                return Operator("negative", (self.read_terms(node.operand),))
        self.deepest = 0
        term = self.read_expression(node)
        free = self.free[node]
        spare = tuple(index for index in self.indices if index in free and index not in self.left)
        if not spare:
            return term
        check_implicit_sum(node, spare, self.free, self.source)
        self.check_nesting(node, self.deepest + 1)
        self.summed.update(dict.fromkeys(spare))
        return Reduction("add", spare, term)

    def read_expression(self, node: ast.expr) -> Expression:
        """Reads any part of a term, and records its free indices."""
        match node:
            case ast.Subscript(value=ast.Name(id=name)):
                return self.read_access(node, name, subscripts_of(node))
            case ast.BinOp() if type(node.op) in OPERATORS:
                arguments = self.read_arguments(node, [node.left, node.right])
                return Operator(OPERATORS[type(node.op)], arguments)
            case ast.Name() if node.id in self.indices:
                self.free[node] = frozenset((node.id,))
                return IndexValue(node.id)
            case ast.Name():
                return self.read_access(node, node.id, [])
            case ast.Constant(value=int() | float() | complex() as number):
                if isinstance(number, int) and number.bit_length() > limits.INTEGER_BITS:
                    raise self.source.error(node, "the integer has too many digits")
                self.free[node] = NO_INDICES
                return Number(number)
            case ast.UnaryOp() if type(node.op) in OPERATORS:
                return Operator(OPERATORS[type(node.op)], self.read_arguments(node, [node.operand]))
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in OPERATORS:
                return Operator(OPERATORS[type(op)], self.read_arguments(node, [node.left, right]))
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                if name in self.rebound:
                    return self.read_call(node, name)
                if name in SELECTIONS:
                    return self.read_selection(node, name)
                return (
                    self.read_reduction(node, name)
                    if is_reduction(name)
                    else self.read_call(node, name)
                )
        raise self.source.error(node, why_refused(node))

    def read_arguments(self, parent: ast.expr, nodes: list[ast.expr]) -> tuple[Expression, ...]:
        arguments = []
        free = NO_INDICES
        for node in nodes:
            arguments.append(self.read_expression(node))
            free |= self.free[node]
        self.free[parent] = free
        return tuple(arguments)

    def read_access(self, node: ast.expr, name: str, items: list[ast.expr]) -> Access:
        error = self.source.error
        if (rank := self.defined.get(name, len(items))) != len(items):
            raise error(node, f"{name} has rank {len(items)} here, but is defined with rank {rank}")
        if name in self.indices:
            raise error(node, f"{name} is both an operand and an index; rename one")
        if len(items) > limits.MAX_RANK:
            raise error(node, f"{name} has more than {limits.MAX_RANK} subscripts")
        if (rank := self.ranks.setdefault(name, len(items))) != len(items):
            raise error(node, f"{name} has rank {len(items)} here, but rank {rank} earlier")
        self.n_accesses += 1
        if self.n_accesses > limits.MAX_ACCESSES:
            raise error(node, f"more than {limits.MAX_ACCESSES} accesses; compute it in steps")
        subscripts = [self.read_any_subscript(item, (self.left, *self.scopes)) for item in items]
        self.free[node] = frozenset([index for item in subscripts for index in item.indices])
        text = "".join(self.source.spelling(node).split()) if items else name
        return self.accesses.setdefault(text, Access(name, tuple(subscripts), text))

    def read_any_subscript(self, node: ast.expr, scopes: Sequence[Container[str]]) -> AnySubscript:
        """Reads an affine form or an index array. Only the indices of `scopes` may cancel out."""
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            if (name := node.value.id) in self.defined:
                raise self.source.error(node, f"an index array is an operand; compute {name} first")
            array = self.read_access(node, name, subscripts_of(node))
            indices = dict.fromkeys(k for item in array.subscripts for k in item.indices)
            return Indirect(array, tuple(indices), array.text)
        subscript, cancelled = read_subscript(node, self.source)
        for index in cancelled:
            # Whether it would still be summed over could be read either way.
            if not any(index in scope for scope in scopes):
                raise self.source.error(
                    node, f"index {index} cancels out of this subscript; leave it out"
                )
        return subscript

    def read_call(self, node: ast.Call, name: str) -> Call:
        arguments = self.read_arguments(node, node.args)
        if name == "stored":
            if len(arguments) != 1 or not isinstance(arguments[0], Access):
                raise self.source.error(node, "`stored` takes one access, as in `stored(A[i,j])`")
            if arguments[0].name in self.defined:
                raise self.source.error(node, "`stored` takes an operand, not a definition")
        elif name == "where":
            if len(arguments) != 3:
                raise self.source.error(node, "`where` takes three arguments: `where(c, a, b)`")
        elif not arguments:
            raise self.source.error(node, f"`{name}` is called with no arguments")
        else:
            self.functions.add(name)
        return Call(name, arguments)

    def reduction_indices(self, node: ast.Call, name: str) -> list[ast.Name]:
        """Gives the indices that a call such as `sum(j, k, body)` binds, and checks its form."""
        usage = "reduce(f, j, body)" if name == "reduce" else f"{name}(j, body)"
        message = f"`{name}` takes bare names and then a body, as in `{usage}`"
        if len(node.args) < (3 if name == "reduce" else 2):
            raise self.source.error(node, message)
        if name in ("argmax", "argmin") and len(node.args) > 2:
            raise self.source.error(node, f"`{name}` takes one index, as in `{usage}`")
        names = []
        for item in node.args[:-1]:
            if not isinstance(item, ast.Name):
                raise self.source.error(item, message + elementwise_hint(name))
            names.append(item)
        return names[1:] if name == "reduce" else names

    def read_reduction(self, node: ast.Call, name: str) -> Reduction:
        items = self.reduction_indices(node, name)
        indices = tuple(item.id for item in items)
        self.reduced.update(dict.fromkeys(indices))
        self.scopes.append(indices)
        self.check_nesting(node, len(self.scopes))
        body = self.read_expression(node.args[-1])
        self.scopes.pop()
        free = self.free[node.args[-1]]
        for n, item in enumerate(items):
            if item.id in indices[:n]:
                raise self.source.error(item, f"`{name}` names index {item.id} twice")
            if item.id in self.left:
                fault = f"index {item.id} is on the left, so `{name}` cannot reduce over it"
                raise self.source.error(item, fault + elementwise_hint(name))
            if item.id not in free:
                fault = f"`{name}` reduces over {item.id}, which its body does not use as an index"
                raise self.source.error(item, fault + elementwise_hint(name))
        self.free[node] = free.difference(indices)
        if name != "reduce":
            return Reduction(REDUCTIONS.get(name, name), indices, body)
        function = node.args[0]
        assert isinstance(function, ast.Name)
        self.functions.add(function.id)
        return Reduction(function.id, indices, body, named=True)

    def selection_index(self, node: ast.Call, name: str) -> ast.Name:
        """Gives the index of a call such as `topk(j, 10, body)`, and checks its form."""
        if len(node.args) != 3 or not isinstance(node.args[0], ast.Name):
            usage = f"`{name}` takes an index, a count and a body, as in `{name}(j, 10, body)`"
            raise self.source.error(node, usage)
        return node.args[0]

    def read_selection(self, node: ast.Call, name: str) -> Selection:
        index = self.selection_index(node, name).id
        count, body = self.read_arguments(node, node.args[1:])
        written = node.args[1]
        if isinstance(written, ast.UnaryOp) and isinstance(written.op, ast.USub):
            raise self.source.error(written, f"the count of `{name}` cannot be negative")
        if not isinstance(written, ast.Constant | ast.Name) or self.free[written]:
            fault = f"the count of `{name}` is an integer literal or a scalar's name"
            raise self.source.error(written, fault)
        if index not in self.free[node]:
            fault = f"`{name}` selects along {index}, which its body does not use as an index"
            raise self.source.error(node.args[0], fault)
        return Selection(name, index, count, body, Subscript(((index, 1),)))

    def check_nesting(self, node: ast.expr, depth: int) -> None:
        """Records how deep reductions nest here, and refuses a depth past the limit."""
        self.deepest = max(self.deepest, depth)
        if depth > limits.MAX_REDUCTION_DEPTH:
            raise self.source.error(
                node,
                f"reductions are nested more than {limits.MAX_REDUCTION_DEPTH} deep; "
                "give one reduction several indices, as in `sum(j, k, body)`",
            )
