"""Turns an adjoint that is scattered to affine subscripts into one that each entry gathers.

`dI[x + p] += G[x] * K[p]` becomes `dI[x] = sum(p, G[x - p] * K[p])`, with `G` padded. The loops can
then follow a sparse operand's own entries, as those of the forward convolution follow its mask.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from coiterate.planner.gradients.scopes import Renamer
from coiterate.planner.gradients.zeros import deciding_parts
from coiterate.planner.language.extents import reach
from coiterate.planner.language.syntax import (
    Access,
    Expression,
    IndexValue,
    Reduction,
    Selection,
    Subscript,
)
from coiterate.planner.language.unparse import (
    access,
    bare,
    descendants,
    free_indices,
    replace_leaves,
)


class Padding(NamedTuple):
    """A view of an operand, with these widths before and after each dimension."""

    name: str
    widths: tuple[tuple[int, int], ...]


class Gathered(NamedTuple):
    """A use at bare indices, its adjoint, and the views and extents that these need."""

    use: Access
    adjoint: Expression
    views: dict[str, Padding]
    extents: dict[str, int]


def scatter_as_gather(
    use: Access,
    adjoint: Expression,
    shapes: Mapping[str, tuple[int, ...]],
    extents: Mapping[str, int],
    zero_filled: Collection[str],
) -> Gathered | None:
    """Rewrites the adjoint of `use` so that each entry of the operand gathers its own terms.

    Gives None unless padding makes the adjoint absent wherever no term would have landed.
    `zero_filled` names the operands whose fill is 0, which are those that padding can make absent.
    """
    if any(map(_is_read_at_subscripts, descendants(adjoint))):
        return None
    used = [index for item in use.subscripts for index in item.indices]
    leaves = [part for part in descendants(adjoint) if isinstance(part, Access | IndexValue)]
    places, meanings, sizes = list(use.subscripts), {}, {}
    for n, item in enumerate(use.subscripts):
        if not isinstance(item, Subscript) or any(used.count(k) > 1 for k in item.indices):
            return None
        if item.bare:
            continue
        pivots = [k for k, scale in item.terms if scale == 1]
        if (pivot := max(pivots, key=extents.__getitem__, default=None)) is None:
            return None
        vanishing = [
            f
            for f in deciding_parts(adjoint, along=pivot)
            if isinstance(f, Access) and f.name in zero_filled
        ]
        if not any(_runs_over_dimension(factor, pivot, shapes, extents) for factor in vanishing):
            return None
        index = f"{pivot} of {use.name}"
        others = [(k, -scale) for k, scale in item.terms if k != pivot]
        meanings[pivot] = Subscript(((index, 1), *others), -item.constant)
        places[n], sizes[index] = bare([index])[0], shapes[use.name][n]
    is_affine = all(
        isinstance(s, Subscript) for a in leaves if isinstance(a, Access) for s in a.subscripts
    )
    if not meanings or not is_affine or any(isinstance(leaf, IndexValue) for leaf in leaves):
        return None
    views: dict[str, Padding] = {}
    sizes = {**extents, **sizes}
    body = replace_leaves(
        Renamer(sizes).renamed(adjoint, meanings),
        lambda leaf: _pad_to_fit(leaf, shapes, sizes, views),
    )
    own = access(use.name, places)
    summed = tuple(k for k in used if k not in meanings and k not in free_indices(own))
    return Gathered(own, Reduction("add", summed, body) if summed else body, views, sizes)


def _is_read_at_subscripts(part: Expression) -> bool:
    """Tells whether a part may be stored and then read like an operand, which nothing would pad."""
    return isinstance(part, Selection) or (isinstance(part, Reduction) and bool(part.lookup))


def _runs_over_dimension(
    item: Access, index: str, shapes: Mapping[str, tuple[int, ...]], extents: Mapping[str, int]
) -> bool:
    """Tells whether the index runs alone over all of one of the access's dimensions."""
    pairs = zip(item.subscripts, shapes.get(item.name, ()), strict=True)
    return any(subscript.bare == index and size == extents[index] for subscript, size in pairs)


def _pad_to_fit(
    leaf: Access | IndexValue,
    shapes: Mapping[str, tuple[int, ...]],
    extents: Mapping[str, int],
    views: dict[str, Padding],
) -> Expression:
    """Reads a padded view in place of an operand whose bounds the subscripts would pass."""
    assert isinstance(leaf, Access)
    widths, subscripts = [], []
    for item, size in zip(leaf.subscripts, shapes.get(leaf.name, ()), strict=True):
        assert isinstance(item, Subscript)
        low, high = reach(item, extents)
        widths.append((max(-low, 0), max(high + 1 - size, 0)))
        subscripts.append(item._replace(constant=item.constant + max(-low, 0)))
    if not any(map(any, widths)):
        return leaf
    name = f"{leaf.name} padded by {sum(widths, ())}"
    views[name] = Padding(leaf.name, tuple(widths))
    return access(name, subscripts)
