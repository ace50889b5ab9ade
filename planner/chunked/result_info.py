"""The dtypes, fills and formats of an expression's parts, worked out without any data."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.algebra.expressions import Cast, Has, Map, Node, Read, Scalar
from coiterate.planner.algebra.result_format import as_stored, default_layout
from coiterate.planner.algebra.tensor_info import Kind, spread_hints
from coiterate.planner.algebra.typecheck import ScalarKind, elaborate
from coiterate.planner.errors import ExpressionError
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.syntax import Access, Assignment, Expression
from coiterate.planner.language.unparse import accesses_in, bound_indices, free_indices
from coiterate.planner.program.constants import Facts, literal
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Symbol, extent_symbol


class ResultInfo(NamedTuple):
    dtype: DType
    fill: Any  # None if it is never absent
    vanishes: bool
    constant: Any  # None unless it is the same scalar everywhere
    gates: tuple[Access, ...]  # it is absent wherever one of these is
    layout: Layout  # as a result with no format given
    stored_fill: Any  # as a result in a sparse format


class Names:
    """What the names in an expression stand for. Those made here cannot clash."""

    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        self.scalars: dict[str, Any] = {}
        self.functions: dict[str, np.ufunc] = {}
        self.extents: dict[str, int] = {}

    def tensor(self, kind: Kind) -> str:
        return _add(self.kinds, "a", kind)

    def temporary(self, layout: Layout, dtype: DType, fill: Any) -> str:
        return self.tensor(Kind(layout, dtype, literal(fill), True, None))

    def scalar(self, value: Any) -> str:
        return _add(self.scalars, "s", value)

    def function(self, ufunc: np.ufunc) -> str:
        return _add(self.functions, "f", ufunc)

    def index(self, extent: int) -> str:
        return _add(self.extents, "i", extent)

    def ufunc(self, name: str) -> Any:
        return self.functions.get(name) or getattr(np, name, None)

    def outline(self, body: Expression, indices: Sequence[str] | None = None) -> ResultInfo:
        """Of `result[indices] = body`; by default the indices are the free ones."""
        left = free_indices(body) if indices is None else tuple(indices)
        accesses, reduced = tuple(accesses_in(body)), tuple(bound_indices(body))
        assignment = Assignment("", "", left, body, False, accesses, frozenset(), reduced, ())
        return self.result_of(assignment)

    def placed_layout(self, assignment: Assignment, given: Layout | None) -> Layout:
        """Gives the layout of a result whose left side has index arrays, if it can be split."""
        layout = self.result_of(assignment).layout if given is None else given
        left = [*assignment.indices, *(k for place in assignment.places for k in place.indices)]
        if is_sparse(layout) and self.outline(assignment.body, left).stored_fill != 0:
            raise ExpressionError(
                f"terms whose fill is not 0 cannot be summed by label into the sparse result "
                f"{assignment.result} over chunks; ask for a dense result"
            )
        return layout

    def result_of(self, assignment: Assignment) -> ResultInfo:
        left, accesses = assignment.indices, assignment.accesses
        arguments: dict[Symbol, Any] = {extent_symbol(k): n for k, n in self.extents.items()}
        arguments |= {("scalar", name, 0): value for name, value in self.scalars.items()}
        kinds: Mapping[str, Kind | ScalarKind] = {
            **self.kinds,
            **{name: ScalarKind(type(value)) for name, value in self.scalars.items()},
        }
        hints = {
            name: spread_hints(kind.layout, (1,) * _rank(kind), 1)
            for name, kind in self.kinds.items()
        }
        facts = Facts(arguments)
        with np.errstate(all="ignore"):
            typed = elaborate(assignment, kinds, hints, self.functions, facts, None)
            root, gates = typed.root, _gates(typed.root)
            stored = as_stored(root, left, facts).fill
            return ResultInfo(
                root.dtype,
                root.fill and root.fill.at(arguments),
                root.vanishes,
                root.value.at(arguments) if isinstance(root, Scalar) else None,
                tuple(item for item in accesses if item.text in gates),
                default_layout(assignment, root, typed.reads),
                stored.at(arguments) if stored else root.dtype.type(0),
            )


def exact_layout(like: Layout, ndim: int) -> Layout:
    """A layout near `like` that has a slot for any set of entries, and for nothing else."""
    if ndim == 2 and like in (layout_of("csr", 2), layout_of("csc", 2)):
        return like
    order = dict.fromkeys(level.dimension for level in like)
    pairs = zip(layout_of("csf", ndim), order, strict=True)
    return tuple(level._replace(dimension=dimension) for level, dimension in pairs)


def is_sparse(layout: Layout) -> bool:
    return not all(level.dense for level in layout)


def _add(names: dict[str, Any], prefix: str, value: Any) -> str:
    names[name := f"{prefix}{len(names)}"] = value
    return name


def _rank(kind: Kind) -> int:
    return len({level.dimension for level in kind.layout})


def _gates(node: Node) -> set[str]:
    if isinstance(node, Read):
        return {node.text} if node.vanishes else set()
    if node.fill is None:
        return set()
    if isinstance(node, Map) and (node.deciders or len(node.carriers) == 1):
        return set().union(*map(_gates, node.carriers))
    return _gates(node.children[0]) if isinstance(node, Cast | Has) else set()
