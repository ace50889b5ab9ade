"""Walks and renames expressions as written, and turns them back into text."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.spellings import OPERATORS, STATISTICS
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Call,
    Expression,
    IndexValue,
    Indirect,
    Number,
    Operator,
    Reduction,
    Selection,
    Subscript,
)

SYMBOLS = {ufunc: kind() for kind, ufunc in OPERATORS.items()}


def access(name: str, subscripts: Sequence[AnySubscript] = ()) -> Access:
    listed = ",".join(map(str, subscripts))
    return Access(name, tuple(subscripts), f"{name}[{listed}]" if subscripts else name)


def bare(indices: Sequence[str]) -> list[Subscript]:
    return [Subscript(((index, 1),)) for index in indices]


def call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


def operate(ufunc: str, *arguments: Expression) -> Operator:
    return Operator(ufunc, arguments)


def is_statistic(part: Reduction) -> bool:
    """Whether it is `mean`, `argmax` or `argmin`, which name no ufunc."""
    return not part.named and part.ufunc in STATISTICS


def descendants(expression: Expression) -> Iterator[Expression]:
    """The expression itself, then all that is in it."""
    yield expression
    if isinstance(expression, Access):
        for subscript in expression.subscripts:
            if isinstance(subscript, Indirect):
                yield from descendants(subscript.value)
    if isinstance(expression, Reduction):
        yield from descendants(expression.body)
    elif isinstance(expression, Selection):
        yield from descendants(expression.count)
        yield from descendants(expression.body)
        if isinstance(expression.at, Indirect):
            yield from descendants(expression.at.value)
    elif isinstance(expression, Operator | Call):
        for argument in expression.arguments:
            yield from descendants(argument)


def accesses_in(expression: Expression) -> list[Access]:
    return list(dict.fromkeys(e for e in descendants(expression) if isinstance(e, Access)))


def bound_indices(expression: Expression) -> list[str]:
    return [k for e in descendants(expression) if isinstance(e, Reduction) for k in e.indices]


def has_loops(expression: Expression) -> bool:
    return any(isinstance(e, Reduction | Selection) for e in descendants(expression))


def free_indices(expression: Expression) -> tuple[str, ...]:
    """In order of appearance. No reduction may hide an index by binding its name again."""
    used = [k for item in accesses_in(expression) for s in item.subscripts for k in s.indices]
    used += [e.index for e in descendants(expression) if isinstance(e, IndexValue)]
    selections = [e for e in descendants(expression) if isinstance(e, Selection)]
    used += [index for item in selections for index in item.at.indices]
    bound = bound_indices(expression) + [e.index for e in selections if e.at.bare != e.index]
    return tuple(index for index in dict.fromkeys(used) if index not in bound)


def with_leaves(
    expression: Expression, rule: Callable[[Access | IndexValue], Expression]
) -> Expression:
    match expression:
        case Number():
            return expression
        case Access() | IndexValue():
            return rule(expression)
        case Reduction():
            return replace(expression, body=with_leaves(expression.body, rule))
        case Selection(count=count, body=body):
            return replace(expression, count=with_leaves(count, rule), body=with_leaves(body, rule))
    return replace(expression, arguments=tuple(with_leaves(e, rule) for e in expression.arguments))


def renamed(
    expression: Expression,
    indices: Mapping[str, str],
    operands: Mapping[str, str],
    functions: Mapping[str, str],
    new_index: Callable[[str], str],
) -> Expression:
    """Each reduction and selection gets indices of its own from `new_index`."""

    def moved(subscript: AnySubscript, scope: Mapping[str, str]) -> Subscript:
        if isinstance(subscript, Indirect):
            raise ExpressionError(f"the subscript {subscript} cannot be split over chunks here")
        return Subscript(tuple((scope[k], n) for k, n in subscript.terms), subscript.constant)

    def visit(part: Expression, scope: Mapping[str, str]) -> Expression:
        match part:
            case Number():
                return part
            case IndexValue():
                return IndexValue(scope[part.index])
            case Access():
                written = [moved(subscript, scope) for subscript in part.subscripts]
                return access(operands.get(part.name, part.name), written)
            case Reduction():
                own = {index: new_index(index) for index in part.indices}
                ufunc = functions.get(part.ufunc, part.ufunc) if part.named else part.ufunc
                body = visit(part.body, {**scope, **own})
                return Reduction(ufunc, tuple(own.values()), body, named=not is_statistic(part))
            case Selection():
                index, count = new_index(part.index), visit(part.count, scope)
                body = visit(part.body, {**scope, part.index: index})
                return Selection(part.function, index, count, body, moved(part.at, scope))
        arguments = tuple(visit(argument, scope) for argument in part.arguments)
        if isinstance(part, Operator):
            return Operator(part.ufunc, arguments)
        return Call(functions.get(part.function, part.function), arguments)

    return visit(expression, indices)


def spelled(result: str, indices: Sequence[str], body: Expression) -> str:
    """Text that parses to this assignment."""
    return f"{access(result, bare(indices)).text} = {ast.unparse(_tree(body))}"


def _tree(expression: Expression) -> ast.expr:
    match expression:
        case Number():
            return ast.Constant(expression.value)
        case IndexValue(index=text) | Access(text=text):
            return ast.Name(text)
        case Reduction():
            name, *names = map(ast.Name, (expression.ufunc, *expression.indices))
            if is_statistic(expression):
                return ast.Call(name, [*names, _tree(expression.body)], [])
            return ast.Call(ast.Name("reduce"), [name, *names, _tree(expression.body)], [])
        case Selection():
            parts = [ast.Name(expression.index), _tree(expression.count), _tree(expression.body)]
            return ast.Call(ast.Name(expression.function), parts, [])
    arguments = [_tree(argument) for argument in expression.arguments]
    if isinstance(expression, Call):
        return ast.Call(ast.Name(expression.function), arguments, [])
    symbol = SYMBOLS[expression.ufunc]
    if isinstance(symbol, ast.unaryop):
        return ast.UnaryOp(symbol, arguments[0])
    if isinstance(symbol, ast.cmpop):
        return ast.Compare(arguments[0], [symbol], arguments[1:])
    assert isinstance(symbol, ast.operator)
    return ast.BinOp(arguments[0], symbol, arguments[1])
