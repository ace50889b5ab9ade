"""Chooses a result's format where none is given, and which entries a sparse result stores."""

from collections.abc import Sequence

import numpy as np

from coiterate.planner.algebra.defaults import NO_ENTRIES, default_of
from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    absent,
    apply,
    both,
    either,
    has,
    present,
    scalar,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Coordinate,
    Fold,
    Node,
    Pruned,
    Read,
    Select,
    parts,
    separate,
    substitute,
)
from coiterate.planner.algebra.selections import reads_for_kind
from coiterate.planner.formats.layouts import view_layout
from coiterate.planner.formats.levels import Axis, Layout, Level, LevelType
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.language.unparse import descendants
from coiterate.planner.program import constants
from coiterate.planner.program.constants import Constant, Facts, zero_of

# The share of the defaults that is expected to differ from the fill. Whoever asks for a sparse
# result expects next to none, since each one fills a whole fiber.
UNUSUAL_DEFAULTS = 1e-6


def default_layout(assignment: Assignment, root: Node, reads: Sequence[Read]) -> Layout:
    """Gives the layout of a result whose format is not given.

    It is sparse along the indices that sparse operands store, if it is absent wherever they are.
    A matrix that is reduced to a vector gives an array.
    """
    indices = assignment.indices
    shown = [(read, _visible_layout(read)) for read in reads_for_kind(root, reads)]
    sparse = [(read, layout) for read, layout in shown if not all(item.dense for item in layout)]
    if assignment.places:
        return _layout_for_subscripts(assignment, bool(sparse))
    walked = [(_sparse_indices(read, layout), layout) for read, layout in sparse]
    walked += _uses_of_sparse_scatters(assignment, bool(sparse))
    carried = {index for own, _ in walked for index in own}.intersection(indices)
    layouts = {layout for _, layout in walked}
    has_vector = any(len({level.dimension for level in layout}) == 1 for layout in layouts)
    reduces = bool(assignment.reduced or assignment.summed)
    if not (carried and root.vanishes) or (reduces and len(carried) == 1 and not has_vector):
        return layout_of("dense", len(indices))
    csr, csc = layout_of("csr", 2), layout_of("csc", 2)
    if len(indices) == 2 and layouts <= {csr, csc}:
        return csr if csr in layouts else csc
    levels = [
        Level(n, LevelType.COMPRESSED if index in carried else LevelType.DENSE)
        for n, index in enumerate(indices)
    ]
    return tuple(sorted(levels, key=lambda level: level.dense))


def _uses_of_sparse_scatters(
    assignment: Assignment, has_sparse_operand: bool
) -> list[tuple[list[str], Layout]]:
    """Gives the indices and layout of each use of a definition that scatters to a sparse result.

    Such a use counts as a sparse operand, so `t[i//2, j//2] = A[i,j]; C[a,b] = t[a,b] / 4` is one.
    """
    scatters = [statement for statement in assignment.as_written if statement.places]
    layouts = {item.result: _layout_for_subscripts(item, has_sparse_operand) for item in scatters}
    uses = [getattr(part, "use", None) for part in descendants(assignment.body) if scatters]
    return [
        ([index for subscript in use.subscripts for index in subscript.indices], layout)
        for use in filter(None, uses)
        if (layout := layouts.get(use.name)) and not layout[-1].dense
    ]


def _layout_for_subscripts(assignment: Assignment, has_sparse_operand: bool) -> Layout:
    """Gives the layout for a left side that is not distinct bare indices."""
    places = assignment.places
    used = [index for place in places for index in place.indices]
    whole_rows = all(place.bare and used.count(place.bare) == 1 for place in places[1:])
    dense = len(places) == 1 or (whole_rows and not has_sparse_operand)
    return layout_of("dense" if dense else "csr" if len(places) == 2 else "csf", len(places))


def _visible_layout(read: Read) -> Layout:
    """Gives an operand's layout as its user sees it: with its blocks, less dropped dimensions."""
    kinds = [view.kind for view in read.source.views]
    layout = read.source.tiled_layout or read.source.layout
    if not any(kind.dropped for kind in kinds):
        return layout
    axes = [Axis(0, 1, 0, dropped=kind.dropped) for kind in kinds]
    return view_layout(layout, axes)


def _sparse_indices(read: Read, layout: Layout) -> list[str]:
    """Lists the indices of a read's levels, down to the last sparse one."""
    pairs = zip(read.subscripts, read.source.views, strict=True)
    subscripts = [subscript for subscript, view in pairs if not view.kind.dropped]
    last = max(n for n, level in enumerate(layout) if not level.dense)
    return [k for level in layout[: last + 1] for k in subscripts[level.dimension].indices]


def with_fill(root: Node, fill: Constant, facts: Facts) -> Node:
    """Gives the same values, absent only where they equal `fill`."""
    is_same = root.fill is None or facts.ask(constants.same, root.fill, fill)
    return root if is_same else present(root)


def as_stored(root: Node, indices: tuple[str, ...], facts: Facts) -> Node:
    """Gives the same values, present exactly where a sparse result has an entry.

    That is at the entries of sparse operands, and elsewhere only where the value is not the fill:

        minimum(A[i,j], c[j])  ->  the same, where A[i,j] is stored or minimum(0, c[j]) != 0

    A bool result stores nothing that equals its fill, even at an operand's entry.
    """
    leaves = [node for node in parts(root) if isinstance(node, Read | Coordinate)]
    only_padded = all(leaf.fill is not None and not leaf.vanishes for leaf in leaves)
    is_bool = root.dtype == BOOL
    if not (root.vanishes or only_padded):
        root = with_fill(root, zero_of(root.dtype), facts)
    fill = root.fill or zero_of(root.dtype)
    entries, default = default_of(root, frozenset(indices), lambda part: is_bool or _has_fold(part))
    is_implied = is_bool and (entries is NO_ENTRIES or default.indices >= set(indices))
    if not (isinstance(default, Absent) or only_padded or is_implied):
        wanted = either(entries, _differs_from(fill, default, indices, facts))
        root = Select(root.dtype, fill, (wanted, root, absent(fill, root.dtype)), 2)
    return Pruned(BOOL, fill, (root,)) if is_bool else root


def _has_fold(node: Node) -> bool:
    return any(isinstance(part, Fold) for part in parts(node))


def _differs_from(fill: Constant, default: Node, indices: tuple[str, ...], facts: Facts) -> Node:
    """Builds a bool that is present only where the default is not the fill.

    Testing every coordinate of the result would be quadratic. So where it can, this stores the few
    at which a default with fewer indices differs, and a loop then walks those.
    """
    differs = apply(facts, np.not_equal, [default, scalar(fill, default.dtype)])
    flags = Pruned(BOOL, FALSE, (differs,))
    if default.indices < set(indices):
        return has(separate(flags, dense=False, share=UNUSUAL_DEFAULTS) if flags.indices else flags)
    # `minimum(0, c[j]) * w[i]` differs only where `minimum(0, c[j])` or `0 * w[i]` does.
    for part in parts(default)[1:]:
        if part.indices and part.indices < default.indices and Absent in map(type, part.children):
            zero = zero_of(part.dtype)
            rest = substitute(default, {part: scalar(zero, part.dtype)})
            if rest.indices < default.indices:
                sides = (zero, part), (fill, rest)
                a, b = (both(_differs_from(*side, indices, facts), has(flags)) for side in sides)
                return either(a, b)
    return has(flags)
