"""Tells the integer scalars in subscripts from the indices, whose keywords are integers too.

In `y[n*i + j] = A[i, j % m]`, `n=8` and `m=4` are numbers to put in, but `i=5` is an extent.
"""

import ast
from collections.abc import Container, Iterator, Sequence

from coiterate.planner.language.spellings import ALONG_AN_INDEX, is_reduction
from coiterate.planner.language.text import Text


def subscripts_of(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def possible_scalars(statements: Sequence[ast.stmt]) -> frozenset[str]:
    """Finds the names in subscripts that are scalars if they are given an integer.

    A divisor is. So is a name that is neither bound by a reduction nor alone in any subscript, if
    it is part of a divisor, or the only name in a factor. But `i` in `y[2*i] = 1` stays an index,
    since its keyword is the only way to give its extent.
    """
    taken, found = set(_indices_and_arrays(statements)), set[str]()
    on_left = {name for item in statements for name in _names_on_left(item)}
    names_in: dict[ast.AST, set[str]] = {}
    for node in reversed(_parts_of_subscripts(statements)):
        own = {node.id} if isinstance(node, ast.Name) else set()
        names_in[node] = own.union(*[names_in[child] for child in ast.iter_child_nodes(node)])
        match node:
            case ast.BinOp(op=ast.FloorDiv() | ast.Mod(), right=divisor):
                found |= names_in[divisor] - (set() if isinstance(divisor, ast.Name) else taken)
            case ast.BinOp(op=ast.Mult()):
                for factor, other in (node.left, node.right), (node.right, node.left):
                    names, others = names_in[factor], names_in[other]
                    if not _multiplied_name(factor):  # as in `(n + 1) * i`
                        qualifies = len(names) == 1 and not others.isdisjoint(taken)
                    else:
                        qualifies = bool(others) or names.isdisjoint(on_left)
                    found |= names - taken if qualifies else set()
    return frozenset(found)


def check_products(statements: Sequence[ast.stmt], scalars: Container[str], source: Text) -> None:
    """Refuses a product of two scalars, since either keyword might have meant an extent."""
    for node in _parts_of_subscripts(statements):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            first, second = _multiplied_name(node.left), _multiplied_name(node.right)
            if first in scalars and second in scalars:
                raise source.error(
                    node,
                    f"{first}=... and {second}=... could each mean a number or an extent; put the "
                    "number in the subscript, or reduce over the index with `sum`",
                )


def _multiplied_name(node: ast.expr) -> str:
    """Gives `n` for `n`, `-n` or `2*n`, and "" for anything but a literal multiple of a name."""
    while True:
        match node:
            case ast.Name():
                return node.id
            case (
                ast.UnaryOp(op=ast.USub(), operand=inner)
                | ast.BinOp(op=ast.Mult(), left=ast.Constant(), right=inner)
                | ast.BinOp(op=ast.Mult(), left=inner, right=ast.Constant())
            ):
                node = inner
            case _:
                return ""


def _parts_of_subscripts(statements: Sequence[ast.stmt]) -> list[ast.AST]:
    """Lists every node inside an access's brackets, parents before children."""
    found: list[ast.AST] = []
    pending: list[ast.AST] = list(statements)
    while pending:
        if isinstance(node := pending.pop(), ast.Subscript):
            found += ast.walk(node.slice)
        else:
            pending += ast.iter_child_nodes(node)
    return found


def _indices_and_arrays(statements: Sequence[ast.stmt]) -> Iterator[str]:
    """Yields the names that take subscripts, stand alone in one, or are bound by a function."""
    for node in (node for statement in statements for node in ast.walk(statement)):
        match node:
            case ast.Subscript():
                items = [node.value, *subscripts_of(node)]
            case ast.Call(func=ast.Name(id=name)) if is_reduction(name) or name in ALONG_AN_INDEX:
                items = node.args[:-1] if is_reduction(name) else node.args[:1]
            case _:
                continue
        yield from (item.id for item in items if isinstance(item, ast.Name))


def _names_on_left(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Assign(targets=[target]) | ast.AugAssign(target=target):
            return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []
