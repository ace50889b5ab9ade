"""Sets the ufuncs that keywords bind apart from the functions that differentiation writes.

Adjoints call `real` and `float32`, and a user may have bound either name to a ufunc of their own.
So a derivation calls each of the user's by a name that no text can spell.
"""

from collections.abc import Container
from dataclasses import replace

from coiterate.planner.language.syntax import Call, Expression, Operator, Reduction, Selection

MARK = "the function "


def with_marked_functions(part: Expression, bound: Container[str]) -> Expression:
    """Puts `MARK` before the name of each function that a keyword has bound."""
    if isinstance(part, Call | Operator):
        part = replace(
            part, arguments=tuple(with_marked_functions(a, bound) for a in part.arguments)
        )
    if isinstance(part, Reduction | Selection):
        part = replace(part, body=with_marked_functions(part.body, bound))
    if isinstance(part, Reduction) and part.lookup:
        table = with_marked_functions(part.lookup.table, bound)
        assert isinstance(table, Reduction)
        part = replace(part, lookup=part.lookup._replace(table=table))
    if isinstance(part, Reduction) and part.named and part.ufunc in bound:
        return replace(part, ufunc=MARK + part.ufunc)
    if isinstance(part, Call) and part.function in bound:
        return replace(part, function=MARK + part.function)
    return part
