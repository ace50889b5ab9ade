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
from coiterate.planner.language.unparse import accesses_in, free_indices, reduced_indices
from coiterate.planner.program.constants import Facts, literal
from coiterate.planner.program.loops import DType
from coiterate.planner.program.sizes import Symbol, extent_symbol


class ResultInfo(NamedTuple):
    """What is known of an expression's value before it is computed."""

    dtype: DType
    fill: Any  # None if it is never absent
    vanishes: bool
    constant: Any  # None unless it is the same scalar everywhere
    masks: tuple[Access, ...]  # it is absent wherever one of these is
    layout: Layout  # as a result with no format given
    stored_fill: Any  # as a result in a sparse format


class Names:
    """What the names in an expression stand for. It makes up the names, so none can clash."""

    def __init__(self) -> None:
        self.kinds: dict[str, Kind] = {}
        self.scalars: dict[str, Any] = {}
        self.functions: dict[str, np.ufunc] = {}
        self.extents: dict[str, int] = {}

    def tensor(self, kind: Kind) -> str:
        """Gives a new name to an operand of this kind."""
        return _new_name(self.kinds, "a", kind)

    def temporary(self, layout: Layout, dtype: DType, fill: Any) -> str:
        """Gives a new name to a stage's result, which is sorted and is no view."""
        return self.tensor(Kind(layout, dtype, literal(fill), True, None))

    def scalar(self, value: Any) -> str:
        """Gives a new name to a number."""
        return _new_name(self.scalars, "s", value)

    def function(self, ufunc: np.ufunc) -> str:
        """Gives a new name to a ufunc of the user's."""
        return _new_name(self.functions, "f", ufunc)

    def index(self, extent: int) -> str:
        """Gives the name of a new index with this extent."""
        return _new_name(self.extents, "i", extent)

    def ufunc(self, name: str) -> Any:
        """Finds the user's or NumPy's function of this name, or gives None."""
        return self.functions.get(name) or getattr(np, name, None)

    def describe(self, body: Expression, indices: Sequence[str] | None = None) -> ResultInfo:
        """Describes `result[indices] = body`. By default the indices are the body's free ones."""
        left = free_indices(body) if indices is None else tuple(indices)
        accesses, reduced = tuple(accesses_in(body)), tuple(reduced_indices(body))
        assignment = Assignment("", "", left, body, None, accesses, frozenset(), reduced, ())
        return self.result_of(assignment)

    def check_result_layout(self, assignment: Assignment, given: Layout | None) -> Layout:
        """Gives `given`, or the default layout, for a left side with subscripts such as `y[c[i]]`.

        Raises ExpressionError if that layout is sparse and the terms' fill is not 0.
        """
        layout = self.result_of(assignment).layout if given is None else given
        left = [*assignment.indices, *(k for place in assignment.places for k in place.indices)]
        if is_sparse(layout) and self.describe(assignment.body, left).stored_fill != 0:
            raise ExpressionError(
                f"terms whose fill is not 0 cannot be summed by label into the sparse result "
                f"{assignment.result} over chunks; ask for a dense result"
            )
        return layout

    def result_of(self, assignment: Assignment) -> ResultInfo:
        """Describes an assignment's result, by checking its types as the planner would."""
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
            root, masks = typed.root, _masks(typed.root)
            stored = as_stored(root, left, facts).fill
            return ResultInfo(
                root.dtype,
                root.fill and root.fill.at(arguments),
                root.vanishes,
                root.value.at(arguments) if isinstance(root, Scalar) else None,
                tuple(item for item in accesses if item.text in masks),
                default_layout(assignment, root, typed.reads),
                stored.at(arguments) if stored else root.dtype.type(0),
            )


def unpadded_layout(like: Layout, ndim: int) -> Layout:
    """Keeps CSR and CSC, and gives for any other layout CSF in the same order of dimensions.

    These store any set of entries, and add no padding to them.
    """
    if ndim == 2 and like in (layout_of("csr", 2), layout_of("csc", 2)):
        return like
    order = dict.fromkeys(level.dimension for level in like)
    pairs = zip(layout_of("csf", ndim), order, strict=True)
    return tuple(level._replace(dimension=dimension) for level, dimension in pairs)


def is_sparse(layout: Layout) -> bool:
    """Tells whether any level of a layout leaves coordinates out."""
    return not all(level.dense for level in layout)


def _new_name(names: dict[str, Any], prefix: str, value: Any) -> str:
    """Enters a value under a name that starts with `prefix`, and gives that name."""
    names[name := f"{prefix}{len(names)}"] = value
    return name


def _rank(kind: Kind) -> int:
    """Counts a tensor's dimensions."""
    return len({level.dimension for level in kind.layout})


def _masks(node: Node) -> set[str]:
    """Gives the text of each sparse access whose absence makes the node absent."""
    if isinstance(node, Read):
        return {node.text} if node.vanishes else set()
    if node.fill is None:
        return set()
    if isinstance(node, Map) and (node.deciders or len(node.carriers) == 1):
        return set().union(*map(_masks, node.carriers))
    return _masks(node.children[0]) if isinstance(node, Cast | Has) else set()
