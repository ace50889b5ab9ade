"""Walks and renames expressions as written, and turns them back into text."""

import ast
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.spellings import OPERATORS, STATISTICS
from coiterate.planner.language.syntax import (
    DIVISIONS,
    EXACT,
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
    """Builds an access, with the text that spells it."""
    listed = ",".join(map(str, subscripts))
    return Access(name, tuple(subscripts), f"{name}[{listed}]" if subscripts else name)


def bare(indices: Sequence[str]) -> list[Subscript]:
    """Gives each index as a subscript."""
    return [Subscript(((index, 1),)) for index in indices]


def call(function: str, *arguments: Expression) -> Call:
    return Call(function, arguments)


def operate(ufunc: str, *arguments: Expression) -> Operator:
    """Builds an operator from its ufunc's name, such as `a + b` from "add"."""
    return Operator(ufunc, arguments)


def is_statistic(part: Reduction) -> bool:
    """Tells whether a reduction is one that names no ufunc, such as `mean` or `argmax`."""
    return not part.named and part.ufunc in STATISTICS


def arguments_of(part: Expression) -> tuple[Expression, ...]:
    """Gives the parts whose values a part is computed from."""
    if isinstance(part, Reduction | Selection):
        return (part.body,)
    return part.arguments if isinstance(part, Call | Operator) else ()


def height_of(part: Expression) -> int:
    """Counts the operations on the longest way down to a leaf, and the leaf."""
    return 1 + max(map(height_of, arguments_of(part)), default=0)


def has_more_parts(expression: Expression, limit: int) -> bool:
    """Tells whether an expression has over `limit` parts, without counting all of them."""
    return next(itertools.islice(descendants(expression), limit, None), None) is not None


def descendants(expression: Expression) -> Iterator[Expression]:
    """Yields the expression itself and then all its parts, index arrays included."""
    yield expression
    if isinstance(expression, Access):
        for subscript in expression.subscripts:
            if isinstance(subscript, Indirect):
                yield from descendants(subscript.value)
    if isinstance(expression, Reduction):
        yield from descendants(expression.body)
        if isinstance(expression.rank, Indirect):
            yield from descendants(expression.rank.value)
    elif isinstance(expression, Selection):
        yield from descendants(expression.count)
        yield from descendants(expression.body)
        if isinstance(expression.at, Indirect):
            yield from descendants(expression.at.value)
    elif isinstance(expression, Operator | Call):
        for argument in expression.arguments:
            yield from descendants(argument)


def accesses_in(expression: Expression) -> list[Access]:
    """Lists each distinct access in order of appearance, those of index arrays too."""
    return list(dict.fromkeys(e for e in descendants(expression) if isinstance(e, Access)))


def reduced_indices(expression: Expression) -> list[str]:
    """Lists the indices that each reduction binds, but not those of selections."""
    return [k for e in descendants(expression) if isinstance(e, Reduction) for k in e.indices]


def has_loops(expression: Expression) -> bool:
    """Tells whether an expression holds a reduction or a selection."""
    return any(isinstance(e, Reduction | Selection) for e in descendants(expression))


def free_indices(part: Expression) -> tuple[str, ...]:
    """Lists the indices that a part's value depends on, in order of appearance."""
    if isinstance(part, IndexValue):
        return (part.index,)
    if isinstance(part, Access):
        return tuple(dict.fromkeys(k for item in part.subscripts for k in item.indices))
    found = [k for argument in arguments_of(part) for k in free_indices(argument)]
    if isinstance(part, Reduction):
        found = [k for k in found if k not in part.indices]
        found += part.rank.indices if part.rank else ()
    elif isinstance(part, Selection) and part.at.bare != part.index:
        found = [*(k for k in found if k != part.index), *part.at.indices]
    elif isinstance(part, Selection):
        found.append(part.index)
    return tuple(dict.fromkeys(found))


def replace_leaves(
    expression: Expression, rule: Callable[[Access | IndexValue], Expression]
) -> Expression:
    """Replaces each access, and each index that is used as a value, by what `rule` gives for it.

    It does not enter subscripts: `rule` is given `x[c[i]]` whole, and never `c[i]`.
    """
    match expression:
        case Number():
            return expression
        case Access() | IndexValue():
            return rule(expression)
        case Reduction():
            return replace(expression, body=replace_leaves(expression.body, rule))
        case Selection(count=count, body=body):
            return replace(
                expression, count=replace_leaves(count, rule), body=replace_leaves(body, rule)
            )
    return replace(
        expression, arguments=tuple(replace_leaves(e, rule) for e in expression.arguments)
    )


def in_int64(value: Expression, unsigned: Container[str]) -> Expression:
    """Adds the casts with which NumPy's arithmetic gives a subscript's exact value.

    Sums and products may wrap around on the way, since a value in range comes out right all the
    same. Divisions may not, so an array that `unsigned` names is divided as the uint64 that it is.
    """
    match value:
        case Call(arguments=(inner,)):  # another subscript, in the place of an index
            return in_int64(inner, unsigned)
        case Operator(ufunc=ufunc, arguments=(Access(name=name) as array, divisor)) if (
            ufunc in DIVISIONS and name in unsigned
        ):
            value = operate(ufunc, array, call("uint64", in_int64(divisor, unsigned)))
        case Operator():
            return operate(value.ufunc, *[in_int64(item, unsigned) for item in value.arguments])
    return value if isinstance(value, IndexValue) else call("int64", value)


def rename_all(
    expression: Expression,
    indices: Mapping[str, str],
    operands: Mapping[str, str],
    functions: Mapping[str, str],
    new_index: Callable[[str], str],
    unsigned: Container[str],
) -> Expression:
    """Renames free indices, operands and functions. `new_index` names each bound index afresh.

    The result can be written as text that parses. `unsigned` names the operands of dtype uint64.
    Raises ExpressionError if a subscript is not affine.
    """

    def rename_subscript(subscript: AnySubscript, scope: Mapping[str, str]) -> Subscript:
        if isinstance(subscript, Indirect):
            raise ExpressionError(f"the subscript {subscript} cannot be split over chunks here")
        return Subscript(tuple((scope[k], n) for k, n in subscript.terms), subscript.constant)

    # A statistic repeats its body, and fresh names for each copy would pass the limit on indices.
    renamed: dict[tuple[str, ...], Expression] = {}

    def visit(part: Expression, scope: Mapping[str, str]) -> Expression:
        if not isinstance(part, Reduction | Selection):
            return rename(part, scope)
        if (key := (repr(part), *[scope[k] for k in free_indices(part)])) not in renamed:
            renamed[key] = rename(part, scope)
        return renamed[key]

    def rename(part: Expression, scope: Mapping[str, str]) -> Expression:
        match part:
            case Number():
                return part
            case IndexValue():
                return IndexValue(scope[part.index])
            case Access():
                written = [rename_subscript(subscript, scope) for subscript in part.subscripts]
                return access(operands.get(part.name, part.name), written)
            case Reduction():
                own = {index: new_index(index) for index in part.indices}
                ufunc = functions.get(part.ufunc, part.ufunc) if part.named else part.ufunc
                body = _using(own.values(), visit(part.body, {**scope, **own}))
                named = not is_statistic(part)
                rank = part.rank and rename_subscript(part.rank, scope)
                return Reduction(ufunc, tuple(own.values()), body, named, part.is_shift, rank)
            case Call(function=name, arguments=(value,)) if name == EXACT:
                return visit(in_int64(value, unsigned), scope)
            case Selection():
                index, count = new_index(part.index), visit(part.count, scope)
                body = _using([index], visit(part.body, {**scope, part.index: index}))
                return Selection(
                    part.function, index, count, body, rename_subscript(part.at, scope)
                )
        arguments = tuple(visit(argument, scope) for argument in part.arguments)
        if isinstance(part, Operator):
            return Operator(part.ufunc, arguments)
        return Call(functions.get(part.function, part.function), arguments)

    return visit(expression, indices)


def _using(indices: Iterable[str], body: Expression) -> Expression:
    """Gives the same values by an expression that uses each index, as the parser demands.

    Writing a definition out can lose one: `t[i,k] = x[i]; y[i] = sum(k, t[i,k])`.
    """
    used = free_indices(body)
    unused: list[Expression] = [IndexValue(index) for index in indices if index not in used]
    if not unused:
        return body
    total = reduce(partial(operate, "add"), unused[1:], unused[0])
    return call("where", operate("equal", total, total), body, body)


def assignment_text(result: str, indices: Sequence[str], body: Expression) -> str:
    """Gives text that parses to the assignment `result[indices] = body`."""
    return f"{access(result, bare(indices)).text} = {text_of(body)}"


def text_of(expression: Expression) -> str:
    return ast.unparse(_python_tree(expression))


def _python_tree(expression: Expression) -> ast.expr:
    match expression:
        case Number():
            return ast.Constant(expression.value)
        case IndexValue(index=text) | Access(text=text):
            return ast.Name(text)
        case Reduction():
            name, *names = map(ast.Name, (expression.ufunc, *expression.indices))
            if is_statistic(expression):
                names += [ast.Name(str(expression.rank))] if expression.rank else []
                return ast.Call(name, [*names, _python_tree(expression.body)], [])
            return ast.Call(ast.Name("reduce"), [name, *names, _python_tree(expression.body)], [])
        case Selection():
            parts = [
                ast.Name(expression.index),
                _python_tree(expression.count),
                _python_tree(expression.body),
            ]
            return ast.Call(ast.Name(expression.function), parts, [])
    arguments = [_python_tree(argument) for argument in expression.arguments]
    if isinstance(expression, Call):
        return ast.Call(ast.Name(expression.function), arguments, [])
    if (symbol := SYMBOLS.get(expression.ufunc)) is None:
        return ast.Call(ast.Name(expression.ufunc), arguments, [])
    if isinstance(symbol, ast.unaryop):
        return ast.UnaryOp(symbol, arguments[0])
    if isinstance(symbol, ast.cmpop):
        return ast.Compare(arguments[0], [symbol], arguments[1:])
    assert isinstance(symbol, ast.operator)
    return ast.BinOp(arguments[0], symbol, arguments[1])
