"""The loops around a place in a program, and the positions and coordinates known there."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from coiterate.planner.algebra.expressions import Node, Read
from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.lattice.masks import Masks
from coiterate.planner.lattice.sources import OuterIndices
from coiterate.planner.program import loops as program
from coiterate.planner.program.constants import Constant, literal
from coiterate.planner.program.loops import Column, ConstantSlot, Loop, SizeSlot, TensorSlot
from coiterate.planner.program.sizes import ONE, ZERO, Size, extent_of, fixed, volume

POSITION = np.dtype(np.int64)
NO_POSITION = literal(np.int64(-1))  # the position that a merge gives the side which lacks a lane
_Item = TypeVar("_Item", bound=Hashable)
_Slot = TypeVar("_Slot", bound=int)


class Numbering(Generic[_Item, _Slot]):
    """Gives each distinct item a slot, from 0 in the order of first use."""

    def __init__(self, kind: type[_Slot]) -> None:
        self.kind = kind
        self.items: dict[_Item, _Slot] = {}

    def __call__(self, item: _Item) -> _Slot:
        if item not in self.items:
            self.items[item] = self.kind(len(self.items))
        return self.items[item]


class Slots:
    """A program's arguments, numbered as they are first used."""

    def __init__(self) -> None:
        self.size = Numbering[Size, SizeSlot](SizeSlot)
        self.constant = Numbering[Constant, ConstantSlot](ConstantSlot)
        self.tensor = Numbering[TensorInfo, TensorSlot](TensorSlot)
        self.labels: dict[TensorInfo, str] = {}

    def extent(self, index: str) -> SizeSlot:
        """Gives the slot of an index's extent."""
        return self.size(extent_of(index))

    def optional(self, constant: Constant | None) -> ConstantSlot | None:
        """Gives a constant's slot, or None for no constant."""
        return None if constant is None else self.constant(constant)

    def label(self, read: Read) -> str:
        """Spells a read for `explain()`, by the name of the operand, copy or temporary."""
        return self.labels[read.source] + "".join(read.text.partition("[")[1:])


@dataclass(eq=False)
class Scope:
    """A loop that is being built, with the columns that it has so far."""

    loop: Loop
    parent: "Scope | None" = None
    bound: OuterIndices = ()
    known: dict[Any, Column] = field(default_factory=dict)
    masks: Masks = ()  # which hold in every lane, since they gate this loop or one around it

    @property
    def index(self) -> str:
        """The index of the scope's own loop."""
        return self.loop.index

    def inner(
        self,
        index: str,
        source: program.Stream,
        cases: Callable[[], str] | None = None,
        swept: tuple[str, ...] = (),
    ) -> "Scope":
        """Opens a loop inside this one."""
        loop = Loop(index, self.loop, source, cases, swept, self.loop.has_formulas)
        return Scope(loop, self, (*self.bound, index))

    def where_bound(self, indices: frozenset[str]) -> "Scope":
        """Finds the outermost scope, from this one up, that has all of `indices`."""
        scope = self
        while scope.parent is not None and scope.index not in indices:
            scope = scope.parent
        return scope

    def expanded(self, column: Column) -> Column:
        """Repeats a column of this loop, or of one around it, for each of the lanes here."""
        if column.loop is self.loop:
            return column
        assert self.parent is not None
        if column not in self.known:
            outer = self.parent.expanded(column)
            self.known[column] = program.Expand(self.loop, column.dtype, outer)
        return self.known[column]


class Place(NamedTuple):
    """A sum of a constant, and of indices and columns that are each times a size."""

    constant: Size = ZERO
    terms: tuple[tuple[str | Column, Size], ...] = ()

    def plus(self, other: "Place") -> "Place":
        """Adds another place."""
        terms = dict(self.terms)
        for term, factor in other.terms:
            terms[term] = terms.get(term, ZERO) + factor
        return Place(self.constant + other.constant, tuple(terms.items()))

    def times(self, size: Size) -> "Place":
        """Multiplies by a size."""
        return Place(self.constant * size, tuple((term, f * size) for term, f in self.terms))

    def without(self, *indices: str) -> "Place":
        """Gives the place at which these indices are 0."""
        return Place(self.constant, tuple(pair for pair in self.terms if pair[0] not in indices))

    def step(self, index: str) -> Size:
        """Says how far the place moves when an index grows by one."""
        return dict(self.terms).get(index, ZERO)


def place_of(subscript: Subscript) -> Place:
    """Gives the number that an affine subscript stands for."""
    return Place(fixed(subscript.constant), tuple((k, fixed(n)) for k, n in subscript.terms))


def row_major(indices: OuterIndices) -> Place:
    """Gives the position of an item in an array with these dimensions, in C order."""
    return Place(ZERO, tuple((k, volume(indices[n + 1 :])) for n, k in enumerate(indices)))


class Positions:
    """Finds where an access is stored, as early in the nest of loops as it can."""

    def __init__(self, slots: Slots, values: Callable[[Node, Scope], Column]) -> None:
        """`values` lowers the node that an index array gives."""
        self.slots, self.values = slots, values

    def column(self, place: Place, scope: Scope) -> Column:
        """Gives a place's value in each lane, building the column only once."""
        if place not in scope.known:
            scope.known[place] = self.linear(place, scope)
        return scope.known[place]

    def linear(self, place: Place, scope: Scope) -> Column:
        """Builds a new column for a place. The terms of outer loops are added up there."""
        size, loop = self.slots.size, scope.loop
        own = [(t, f) for t, f in place.terms if isinstance(t, Column) and t.loop is loop]
        scale = dict(place.terms).get(scope.index)
        rest = tuple(pair for pair in place.without(scope.index).terms if pair not in own)
        if len(own) == 1 and place == Place(ZERO, ((own[0][0], ONE),)):
            return own[0][0]
        outer, constant = None, place.constant
        if rest:
            assert scope.parent is not None
            outer, constant = self.column(Place(constant, rest), scope.parent), ZERO
        terms = tuple((term, size(factor)) for term, factor in own)
        slot = None if scale is None else size(scale)
        return program.Linear(loop, POSITION, size(constant), outer, slot, terms)

    def coordinate(self, read: Read, dimension: int, scope: Scope) -> Place:
        """Gives the stored coordinate that a subscript names. It is absent in a view's padding."""
        view, subscript = read.source.views[dimension], read.subscripts[dimension]
        if isinstance(subscript, Indirect):
            home = scope.where_bound(subscript.value.indices)
            shown = Place(ZERO, ((self.values(subscript.value, home), ONE),))
        else:
            shown = place_of(subscript)
        stored = shown.plus(Place(ZERO - view.before)).times(view.step).plus(Place(view.start))
        if not view.kind.padded:
            return stored
        scope = scope.where_bound(frozenset(subscript.indices))
        key = shown, view
        if key not in scope.known:
            low, high = map(self.slots.size, (view.before, view.before + view.length))
            scope.known[key] = program.Inside(
                scope.loop, POSITION, self.column(shown, scope), low, high
            )
        return stored.plus(Place(ZERO, ((scope.known[key], ONE),)))

    def place(self, read: Read, n_levels: int, scope: Scope) -> Place:
        """Gives a read's position after `n_levels`. An index that is not bound yet stays a term."""
        source, place = read.source, Place()
        if source.strides is not None:
            for dimension, stride in enumerate(source.strides):
                place = place.plus(self.coordinate(read, dimension, scope).times(stride))
            return place
        n_sparse = max((n + 1 for n in range(n_levels) if not source.layout[n].dense), default=0)
        if n_sparse:
            place = Place(ZERO, ((self.position(read, n_sparse - 1, scope), ONE),))
        for level in source.layout[n_sparse:n_levels]:
            coordinate = self.coordinate(read, level.dimension, scope)
            place = place.times(source.shape[level.dimension]).plus(coordinate)
        return place

    def position(self, read: Read, level: int, scope: Scope) -> Column:
        """Gives a read's position in a sparse level: from its iterator, or else by a search."""
        scope, key = scope.where_bound(read.needs[level]), position_key(read, level)
        if key not in scope.known:
            scope.known[key] = self.search(read, level, scope)
        return scope.known[key]

    def search(self, read: Read, level: int, scope: Scope) -> Column:
        """Builds the column that searches each lane's fiber for the read's coordinate."""
        source, loop = read.source, scope.loop
        assert source.ordered  # `reads_to_sort` has had any other copied
        wanted = self.column(self.coordinate(read, source.layout[level].dimension, scope), scope)
        if source.tiling is not None:
            return program.LocateInTiles(loop, POSITION, self.tiled_fibers(read, scope), wanted)
        return program.Locate(loop, POSITION, self.fibers(read, level, scope), wanted)

    def tiled_fibers(self, read: Read, scope: Scope) -> program.TiledFibers:
        """Describes the row of a tiled operand that each lane reads."""
        source, slots = read.source, self.slots
        assert source.tiling is not None
        size = slots.size(source.shape[source.layout[-1].dimension])
        rows = self.column(self.place(read, len(source.layout) - 1, scope), scope)
        return program.TiledFibers(
            slots.label(read), slots.tensor(source), source.tiling, size, rows, read.dtype
        )

    def fibers(self, read: Read, level: int, scope: Scope) -> program.Fibers:
        """Describes the fiber of a sparse level that lies under each lane's position."""
        source, ends = read.source, None
        assert source.tiling is None
        if level and not source.unique[level - 1]:
            run = self.position(read, level - 1, scope)
            home = scope.where_bound(read.needs[level - 1])
            ends = home.known.setdefault(("end", run), program.RunEnd(run.loop, POSITION, run))
            ends = scope.expanded(ends)
        return program.Fibers(
            self.slots.label(read),
            self.slots.tensor(source),
            level,
            source.layout[level].type,
            self.slots.size(source.shape[source.layout[level].dimension]),
            self.column(self.place(read, level, scope), scope),
            ends,
            source.unique[level],
        )


def position_key(read: Read, level: int) -> Hashable:
    """Names, among a scope's columns, a read's position in one level."""
    return read.source, read.by_level[: level + 1]


def values_key(read: Read) -> Hashable:
    """Names, among a scope's columns, the values that a sorted iterator's lanes carry."""
    return "values", read.source, read.subscripts
