"""Writes definitions out in the last assignment, so that later passes see one expression."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from coiterate.planner import limits
from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.subscripts import (
    affine_form,
    computed_subscript,
    integer_expression,
    landed_terms,
    sum_where_equal,
    value_of,
)
from coiterate.planner.language.syntax import (
    Access,
    AnySubscript,
    Assignment,
    Call,
    Expression,
    IndexValue,
    Indirect,
    Lookup,
    Number,
    Operator,
    Reduction,
    Selection,
    Statement,
)
from coiterate.planner.language.unparse import (
    access,
    accesses_in,
    bare,
    descendants,
    free_indices,
    has_more_parts,
    height_of,
    reduced_indices,
    replace_leaves,
)

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
Meanings = Mapping[str, AnySubscript]
"""What each index of a statement stands for in the last one's terms."""


def inline_definitions(written: Sequence[Assignment]) -> Assignment:
    """Gives the last assignment, with each use of an earlier one replaced by its right side.

    t[i] = A[i,j] * x[j]; y[k] = 2 * t[k]  ->  y[k] = 2 * sum(j, A[k,j] * x[j])

    Raises ExpressionError if the result passes a limit on size, depth or indices.
    """
    statements = _name_indices_apart(written)
    *definitions, last = statements
    final = last.assignment
    by_name = {item.assignment.result: item for item in definitions}
    inliner = _Inliner(by_name, _self_compared_definitions(written), _reused_names(written))
    indices = final.all_indices
    body = inliner.visit(
        final.body, last.names, dict(zip(indices, bare(indices), strict=True)), 0, 0
    )
    summed = [item.names[k] for item in statements for k in item.assignment.summed]
    bound = [part.index for part in descendants(body) if isinstance(part, Selection)]
    bound += [item.names[k] for item in statements for k in item.assignment.reduced]
    bound += [index for index in bound_indices(body) if index not in summed]
    on_left = [p.value for p in final.places if isinstance(p, Indirect)]
    accesses = list(dict.fromkeys(a for part in (*on_left, body) for a in accesses_in(part)))
    accesses += _unread_index_arrays(statements, {item.name for item in accesses})
    whole = replace(
        final,
        body=body,
        accesses=tuple(accesses),
        functions=frozenset().union(*[item.functions for item in written])
        - {name for item in written for name in (item.result, *item.all_indices)}
        - {item.name for item in accesses},
        reduced=tuple(dict.fromkeys(k for k in bound if k not in indices or k in final.reduced)),
        summed=tuple(summed),
        statements=statements,
    )
    if len(whole.all_indices) > limits.MAX_INDICES:
        raise _too_large_error(f"more than {limits.MAX_INDICES} indices")
    return whole


def with_subscripts(part: Expression, meanings: Meanings) -> Expression:
    """Puts subscripts in place of some of a part's free indices, in index arrays too."""
    free = free_indices(part)
    own: dict[str, AnySubscript] = dict(zip(free, bare(free), strict=True))
    if all(meanings.get(index, same) == same for index, same in own.items()):
        return part
    bound = {index: index for index in bound_indices(part)}
    return _Inliner({}).visit(part, bound, own | dict(meanings), 0, 0)


def bound_indices(expression: Expression) -> list[str]:
    """Lists the indices that an expression's selections bind, and then its reductions."""
    selected = [part.index for part in descendants(expression) if isinstance(part, Selection)]
    return selected + reduced_indices(expression)


def _self_compared_definitions(written: Sequence[Assignment]) -> frozenset[str]:
    """Names the definitions whose own values meet in a comparison, as in `t[i] == max(k, t[k])`."""
    origins: dict[str, frozenset[str]] = {}  # by definition: those whose values it may be
    found: set[str] = set()

    def origins_of(part: Expression) -> frozenset[str]:
        match part:
            case Access():
                return origins.get(part.name, frozenset())
            case Selection() | Reduction(ufunc="maximum" | "minimum" | "fmax" | "fmin"):
                return origins_of(part.body)
            case Call() | Operator(ufunc="negative"):  # the same function may be on both sides
                return frozenset().union(*map(origins_of, part.arguments))
        return frozenset()

    for statement in written:
        for part in descendants(statement.body):
            if isinstance(part, Operator) and part.ufunc in COMPARISONS:
                found |= frozenset.intersection(*map(origins_of, part.arguments))
        origins[statement.result] = origins_of(statement.body) | {statement.result}
    return frozenset(found)


def _reused_names(written: Sequence[Assignment]) -> frozenset[str]:
    """Names whatever is read at several subscripts, or by several statements."""
    counts = Counter(item.name for statement in written for item in statement.accesses)
    return frozenset(name for name, count in counts.items() if count > 1)


def _unread_index_arrays(statements: Sequence[Statement], read: Container[str]) -> list[Access]:
    """Finds the index arrays that no access holds any more, which are operands all the same.

    In `t[i,j] = x[i]; y[k] = t[k,c[k]]`, nothing reads `c` once `t` is written out.
    """
    found = []
    for statement, names in statements:
        scope = dict(zip(names, bare(list(names.values())), strict=True))
        for item in statement.accesses:
            if item.name in statement.index_arrays and item.name not in read:
                found.append(
                    access(item.name, [_compose_subscript(s, scope) for s in item.subscripts])
                )
    return found


def _name_indices_apart(written: Sequence[Assignment]) -> tuple[Statement, ...]:
    """Gives each statement indices of its own. Where two clash, the earlier one is renamed."""
    used = {name for item in written for name in (item.result, *item.all_indices, *item.functions)}
    used.update(item.name for assignment in written for item in assignment.accesses)
    taken: set[str] = set()
    statements = []
    for assignment in reversed(written):
        names = {}
        for index in assignment.all_indices:
            name = index
            while name in taken or (name != index and name in used):
                name += f"_{assignment.result}"
            names[index] = name
            taken.add(name)
        statements.append(Statement(assignment, names))
    return tuple(reversed(statements))


def _too_large_error(fault: str) -> ExpressionError:
    return ExpressionError(
        f"with its definitions written out, the expression has {fault}; compute it in steps"
    )


def _compose_subscript(subscript: AnySubscript, scope: Meanings) -> AnySubscript:
    """Replaces a subscript's indices by what they stand for: `2*i` at `i = k+1` is `2*k+2`.

    Raises ExpressionError if the result passes a limit on its size or on its numbers.
    """

    def compose(leaf: Access | IndexValue) -> Expression:
        if isinstance(leaf, IndexValue):
            return integer_expression(scope[leaf.index])
        return access(leaf.name, [_compose_subscript(item, scope) for item in leaf.subscripts])

    if subscript.bare:
        return scope[subscript.bare]
    value = replace_leaves(integer_expression(subscript), compose)
    if has_more_parts(value, limits.MAX_PARTS) or height_of(value) > limits.MAX_DEPTH + 1:
        raise _too_large_error("a subscript with too many operations")
    if (form := affine_form(value)) is None:
        return computed_subscript(value)
    if form.has_too_many_bits:
        raise _too_large_error(f"a number of more than {limits.SUBSCRIPT_BITS} bits in a subscript")
    return form.as_subscript()


class _Inliner:
    """Copies an expression with its indices replaced, within the limits on its size."""

    def __init__(
        self,
        definitions: Mapping[str, Statement],
        compared: Container[str] = (),
        reused: Container[str] = (),
    ) -> None:
        self.definitions, self.compared = definitions, compared
        self.is_compared = False  # whether it is in such a definition, and in no reduction there
        self.is_reused = False  # likewise, in one that is read at several subscripts
        self.reused = reused
        self.n_parts = 0

    def visit(
        self, part: Expression, names: Mapping[str, str], scope: Meanings, depth: int, nesting: int
    ) -> Expression:
        """Copies a part, whose reductions and selections take their indices from `names`.

        `depth` counts the operations around the part, and `nesting` the reductions.
        Raises ExpressionError if either, or the count of parts, passes its limit.
        """
        self.n_parts += 1
        if self.n_parts > limits.MAX_PARTS:
            raise _too_large_error(f"more than {limits.MAX_PARTS:,} parts")
        if depth > limits.MAX_DEPTH + 1:
            raise _too_large_error(f"operations nested more than {limits.MAX_DEPTH} deep")
        if nesting > limits.MAX_REDUCTION_DEPTH:
            raise _too_large_error(f"reductions nested more than {limits.MAX_REDUCTION_DEPTH} deep")
        match part:
            case Number():
                return part
            case IndexValue():
                return value_of(scope[part.index])
            case Access():
                subscripts = [_compose_subscript(subscript, scope) for subscript in part.subscripts]
                if (used := self.definitions.get(part.name)) is None:
                    return access(part.name, subscripts)
                around = self.is_compared, self.is_reused
                self.is_compared |= part.name in self.compared
                self.is_reused |= part.name in self.reused
                body = self.write_out(used, subscripts, depth + 1, nesting)
                self.is_compared, self.is_reused = around
                if isinstance(body, Operator | Call | Reduction):
                    return replace(body, use=access(part.name, subscripts))
                return body
            case Reduction():
                own = [names[index] for index in part.indices]
                inner = {**scope, **dict(zip(part.indices, bare(own), strict=True))}
                around = self.is_compared, self.is_reused
                self.is_compared = self.is_reused = False
                body = self.visit(part.body, names, inner, depth + 1, nesting + 1)
                self.is_compared, self.is_reused = around
                return replace(
                    part,
                    indices=tuple(own),
                    body=body,
                    rank=part.rank and _compose_subscript(part.rank, scope),
                    lookup=self.build_lookup(part, names, scope),
                )
            case Selection():
                index = names[part.index]
                inner = {**scope, part.index: bare([index])[0]}
                body = self.visit(part.body, names, inner, depth + 1, nesting + 1)
                count = self.visit(part.count, names, scope, depth + 1, nesting)
                return Selection(
                    part.function, index, count, body, _compose_subscript(part.at, scope)
                )
        arguments = [self.visit(item, names, scope, depth + 1, nesting) for item in part.arguments]
        return replace(part, arguments=tuple(arguments))

    def write_out(
        self, definition: Statement, subscripts: Sequence[AnySubscript], depth: int, nesting: int
    ) -> Expression:
        """Gives a definition's value at some subscripts.

        To read a sum by label at a label would compare each pair of labels, so that is a join:

            n[g[i]] = 1; n[h[k]]  ->  sum(c, where(c == h[k], sum(i, where(c == g[i], 1, 0)), 0))
        """
        assignment, names = definition
        body = landed_terms(assignment, assignment.body)
        meant = dict(zip(assignment.indices, subscripts, strict=True))
        joined = [
            index
            for index, place in zip(assignment.indices, assignment.places, strict=False)
            if place.bare != index and isinstance(meant[index], Indirect)
        ]
        if not (joined and isinstance(body, Reduction)):
            return self.visit(body, names, meant, depth, nesting)
        own = tuple(names[index] for index in joined)
        inner = meant | dict(zip(joined, bare(own), strict=True))
        totals = self.visit(body, names, inner, depth + 2, nesting + 1)
        found = sum_where_equal(own, {names[index]: meant[index] for index in joined}, totals)
        assert isinstance(found, Reduction)
        return replace(found, lookup=self.build_lookup(body, names, meant))

    def build_lookup(
        self, part: Reduction, names: Mapping[str, str], scope: Meanings
    ) -> Lookup | None:
        """Offers a definition's reduction as a table, if it is gathered, compared or reused."""
        free = free_indices(part)
        is_gathered = any(isinstance(scope[index], Indirect) for index in free)
        if not (self.definitions and free and (is_gathered or self.is_compared or self.is_reused)):
            return None
        own = dict(zip(free, bare([names[index] for index in free]), strict=True))
        table = _Inliner(self.definitions, self.compared).visit(part, names, own, 0, 0)
        assert isinstance(table, Reduction)
        subscripts = {names[index]: scope[index] for index in free}
        return Lookup(table, subscripts, is_compared=self.is_compared)
