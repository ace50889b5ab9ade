"""Renames the indices of expressions in which one reduction may hide another's."""

from dataclasses import replace

from coiterate.planner.language.definitions import bound_indices, with_subscripts
from coiterate.planner.language.syntax import Call, Expression, Operator, Reduction, Selection
from coiterate.planner.language.unparse import bare


def rename_shadowing(
    root: Expression, outer: frozenset[str], extents: dict[str, int]
) -> Expression:
    """Renames each bound index that has the name of one in `outer`, and adds it to `extents`.

    x[i] * sum(i, y[i])  ->  x[i] * sum(i_, y[i_])
    A selection that is read at its own index keeps it. Subscripts are not searched.
    """
    renamed: dict[Expression, Expression] = {}  # so that equal parts stay equal

    def visit(part: Expression, around: frozenset[str]) -> Expression:
        if isinstance(part, Call | Operator):
            return replace(part, arguments=tuple(visit(item, around) for item in part.arguments))
        if not isinstance(part, Reduction | Selection):
            return part
        if isinstance(part, Selection) and part.at.bare == part.index:
            return replace(part, body=visit(part.body, around))
        if part in renamed and around.isdisjoint(bound_indices(renamed[part])):
            return renamed[part]
        names = {}
        for index in part.indices if isinstance(part, Reduction) else (part.index,):
            names[index] = index
            while index in around and names[index] in extents:
                names[index] += "_"
            extents[names[index]] = extents[index]
        body = with_subscripts(part.body, dict(zip(names, bare(list(names.values())), strict=True)))
        body = visit(body, around.union(names.values()))
        if isinstance(part, Reduction):
            renamed[part] = replace(part, indices=tuple(names.values()), body=body)
        else:
            renamed[part] = replace(part, index=names[part.index], body=body)
        return renamed[part]

    return visit(root, outer)
