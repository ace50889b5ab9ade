"""Splits each index that runs across blocks in two: one for the block, and one within it.

A blocked operand is then a plain tensor whose last levels are dense, so the kernels for dense rows
and tiles serve it, and a result with the same blocks is written as it is stored.
"""

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from coiterate.planner.algebra import expressions
from coiterate.planner.algebra.expressions import Fold, Node, Read, parts, rewrite
from coiterate.planner.algebra.tensor_info import Hints, TensorInfo, plain_view
from coiterate.planner.formats.layouts import dense_levels, is_array
from coiterate.planner.formats.levels import Layout, Level
from coiterate.planner.formats.tilings import tiling_of
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.program.sizes import ONE, Size, base_name, extent_of, fixed
from coiterate.planner.rewrites.alternatives import Alternative, Context

# The nodes that mean the same whatever their indices are called.
RENAMABLE = (
    *(Read, Fold, expressions.Map, expressions.Cast, expressions.Select),
    *(expressions.Scalar, expressions.Absent, expressions.Has, expressions.Present),
)


class InBlocks(NamedTuple):
    """An expression over split indices, and the plain layout of its result."""

    node: Node
    indices: tuple[str, ...]
    layout: Layout
    extents: dict[str, float]  # rough ones, of the new indices


def split_at_blocks(
    root: Node, indices: Sequence[str], layout: Layout, extents: Mapping[str, float]
) -> InBlocks | None:
    """Rewrites an expression over block numbers and offsets within blocks. With blocks of 4 by 4:

        sum(j, A[i,j] * x[j])  ->  sum(J, q, A[I,J,p,q] * x[4*J + q])

    The two are equal if the blocks of all sparse operands, and of a sparse result, line up. If they
    do not, it gives None.
    """
    nodes = parts(root)
    reads = [node for node in nodes if isinstance(node, Read)]
    blocked = [read for read in reads if read.source.tiled_layout]
    if not blocked or not all(isinstance(node, RENAMABLE) for node in nodes):
        return None
    if not all(map(_can_split, reads)):
        return None
    uses = [(read.source.tiled_layout or (), _bare_indices(read)) for read in blocked]
    if not is_array(layout):
        if not _has_dense_tiles(layout):
            return None
        uses.append((layout, tuple(indices)))
    elif layout != dense_levels(range(len(indices))):
        return None
    sizes: dict[str, int] = {}
    for levels, names in uses:
        for level in levels:
            size = level.floordiv or level.mod or 1
            if sizes.setdefault(names[level.dimension], size) != size:
                return None
    sizes = {index: size for index, size in sizes.items() if size > 1}
    others = [read for read in reads if read not in blocked and read.indices & sizes.keys()]
    if any(read.source.n_carrying for read in others):
        return None
    splitter = _Splitter(sizes, extents)
    within = {tuple(names[n.dimension] for n in levels if n.mod) for levels, names in uses}
    splitter.joins = len(within) == 1 and not (
        others or is_array(layout) or Fold in map(type, nodes)
    )
    node = rewrite(root, splitter.split_node)
    if is_array(layout):
        own = tuple(part for index in indices for part in splitter.parts_of(index))
        return InBlocks(node, own, dense_levels(range(len(own))), splitter.extents)
    return InBlocks(node, *splitter.levels_of(layout, indices), splitter.extents)


def read_in_blocks(read: Node, context: Context) -> Iterator[Alternative]:
    """Reads a blocked operand by its own levels, if the subscripts name blocks. With 3 by 3:

        A[3*m + a, 3*n + b]  ->  A[m,n,a,b]

    The two are equal if `m` and `n` run over all the blocks, and `a` and `b` stay within one.
    """
    if not (isinstance(read, Read) and (tiles := read.source.tiled_layout)):
        return
    source = read.source
    if not (source.ordered and _has_dense_tiles(tiles)) or any(any(v.kind) for v in source.views):
        return
    subscripts, shape, sizes = [], [], []
    for level in tiles:
        size, whole = level.floordiv or level.mod or 1, read.subscripts[level.dimension]
        if not (pair := _block_and_offset(whole, size, source.shape[level.dimension], context)):
            return
        block, offset = pair
        subscripts.append(offset if level.mod else Subscript(((block, 1),)))
        shape.append(fixed(size) if level.mod else extent_of(block))
        sizes.append(size if level.mod else int(context.extents[base_name(block)]))
    layout = tuple(Level(n, level.type) for n, level in enumerate(tiles))
    plain = _plain_source(source, layout, tuple(shape), sizes)
    yield Alternative(Read(read.dtype, read.fill, (), plain, tuple(subscripts), read.text))


def _block_and_offset(
    whole: object, size: int, length: Size, context: Context
) -> tuple[str, Subscript] | None:
    """Splits `size * m + a + c` into `m` and `a + c`, in a dimension of this length."""
    if not isinstance(whole, Subscript):
        return None
    block, *within = sorted(whole.terms, key=lambda term: -term[1]) or [("", 0)]
    if block[1] != size or [scale for _, scale in within] not in ([], [1]) or whole.constant < 0:
        return None
    reach = fixed(whole.constant) + (extent_of(within[0][0]) if within else ONE)
    is_whole = context.facts.ask_size(operator.eq, extent_of(block[0]) * fixed(size) - length)
    if not (is_whole and context.facts.ask_size(operator.le, reach - fixed(size))):
        return None
    return block[0], Subscript(tuple(within), whole.constant)


def _plain_source(
    source: TensorInfo, layout: Layout, shape: tuple[Size, ...], sizes: Sequence[int]
) -> TensorInfo:
    """Describes a blocked operand's own buffers as a tensor with one dimension a level."""
    depth = next(n for n, level in enumerate(layout) if not level.dense)
    counts: list[float] = [math.prod(sizes[: n + 1]) for n in range(depth)]
    counts += [source.n_entries / math.prod(sizes[n + 1 :]) for n in range(depth, len(sizes))]
    return replace(
        source,
        layout=layout,
        shape=shape,
        views=tuple(map(plain_view, shape)),
        hints=Hints(tuple(sizes), tuple(counts), (0,) * len(sizes)),
        tiling=None,
        tiled_layout=None,
        can_be_copied=False,
    )


def _bare_indices(read: Read) -> tuple[str, ...]:
    """Gives the index of each subscript, or "" for one that is more than an index."""
    return tuple(subscript.bare or "" for subscript in read.subscripts)


def _has_dense_tiles(layout: Layout) -> bool:
    """Tells whether a layout ends in blocks that store every value, as BSR does."""
    tiling = tiling_of(layout)
    return tiling is not None and not tiling.n_kept


def _can_split(read: Read) -> bool:
    """Tells whether a read can take split indices. A blocked one must be whole and sorted."""
    source = read.source
    if not all(isinstance(subscript, Subscript) for subscript in read.subscripts):
        return False
    if source.tiled_layout is None:
        return not any(view.kind.padded for view in source.views)
    names = _bare_indices(read)
    whole = not any(any(view.kind) for view in source.views) and len({*names} - {""}) == len(names)
    return whole and source.ordered and _has_dense_tiles(source.tiled_layout)


class _Splitter:
    """Splits each index in `sizes` at its block size, and records the new indices' extents."""

    def __init__(self, sizes: Mapping[str, int], extents: Mapping[str, float]) -> None:
        self.sizes, self.rough = sizes, extents
        self.joins = False  # whether one index runs over all of a block, since none is used apart
        self.extents: dict[str, float] = {}
        self.sources: dict[tuple[TensorInfo, tuple[str, ...]], TensorInfo] = {}

    def new_index(self, index: str, mark: str, size: int, extent: float) -> str:
        """Names a part of an index, such as `i/4` or `i%4`, and records its rough extent."""
        name = f"{base_name(index)}{mark}{size}"
        self.extents[name] = extent
        return name + index[len(base_name(index)) :]

    def parts_of(self, index: str) -> tuple[str, ...]:
        """Gives an index's block number and offset, or the index alone if it is not split."""
        if (size := self.sizes.get(index)) is None:
            return (index,)
        n_blocks = max(self.rough[base_name(index)] // size, 1)
        return self.new_index(index, "/", size, n_blocks), self.new_index(index, "%", size, size)

    def levels_of(self, layout: Layout, names: Sequence[str]) -> tuple[tuple[str, ...], Layout]:
        """Gives the indices and plain layout of a blocked layout, with one dimension a level."""
        outer = [level for level in layout if not level.mod]
        inner = [names[level.dimension] for level in layout if (level.mod or 1) > 1]
        indices = [self.parts_of(names[level.dimension])[0] for level in outer]
        if self.joins and inner:
            area = math.prod(self.sizes[index] for index in inner)
            indices.append(self.new_index(",".join(map(base_name, inner)), "%", area, area))
        else:
            indices += [self.parts_of(index)[1] for index in inner]
        levels = [Level(n, level.type) for n, level in enumerate(outer)]
        return tuple(indices), (*levels, *dense_levels(range(len(outer), len(indices))))

    def split_node(self, node: Node) -> Node:
        """Gives a fold or a read over the split indices, and any other node as it is."""
        if isinstance(node, Fold):
            bound = tuple(part for index in node.bound for part in self.parts_of(index))
            fields = node.ufunc, bound, node.identity, node.has_identity
            return Fold(node.dtype, node.fill, node.children, *fields)
        if not isinstance(node, Read):
            return node
        source, subscripts = node.source, tuple(map(self.split_subscript, node.subscripts))
        if source.tiled_layout:
            indices, layout = self.levels_of(source.tiled_layout, _bare_indices(node))
            sizes = [int({**self.rough, **self.extents}[base_name(index)]) for index in indices]
            plain = _plain_source(source, layout, tuple(map(extent_of, indices)), sizes)
            source = self.sources.setdefault((source, indices), plain)
            subscripts = tuple(Subscript(((index, 1),)) for index in indices)
        return Read(node.dtype, node.fill, (), source, subscripts, node.text)

    def split_subscript(self, whole: object) -> Subscript:
        """Replaces each split index by its parts: `i` becomes `4 * (i/4) + (i%4)`."""
        assert isinstance(whole, Subscript)
        terms = [
            (part, scale * factor)
            for index, scale in whole.terms
            for part, factor in zip(
                self.parts_of(index), (self.sizes.get(index, 1), 1), strict=False
            )
        ]
        return Subscript(tuple(terms), whole.constant)
