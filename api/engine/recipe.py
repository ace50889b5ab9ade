"""What a plan fixes, and what is worked out from it for operands of one kind and shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from coiterate._runtime.driver.team import Shortcut
from coiterate.base.memo import Memo
from coiterate.base.settings import Settings
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.algebra.updates import Sharing
from coiterate.planner.formats.levels import Layout
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.program.loops import TensorSlot
from coiterate.planner.program.passes import Passes
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import RESULT, Copy, Program
from coiterate.steps.runners import Runner
from coiterate.storage.data import Storage

MOST_PROGRAMS = 256  # of one recipe, for different kinds and rough sizes of operand


class Target(NamedTuple):
    """An array or a tensor that the result goes into."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    direct: bool  # contiguous, and apart from every operand
    sharing: Sharing | None = None  # if the result is among the operands
    is_contiguous: bool = True


class Kept(NamedTuple):
    """What a bound plan has worked out once, for its passes to read in every call."""

    tensors: Mapping[TensorSlot, tuple[Any, Any]]  # each one's buffers, and its storage
    patterns: Mapping[TensorSlot, Storage]  # of the tensors whose steps make only flat values
    constants: list[bytes]  # which follow those of the programs


NOTHING_KEPT = Kept(tensors={}, patterns={}, constants=[])


@dataclass(frozen=True, eq=False)
class Steps:
    """The passes of one or more programs, with their sizes."""

    passes: Passes
    places: tuple[tuple[int, int], ...]  # each tensor's among the operands, and its slot
    runners: tuple[Runner | Copy, ...]  # one for each pass
    sizes: tuple[int, ...]
    wide: bool  # whether coordinates have 64 bits
    block: int
    settings: Settings
    kept: Kept = NOTHING_KEPT


class Prepared(NamedTuple):
    """A program with all of its arguments but the operands' buffers."""

    program: Program
    arguments: Arguments
    shape: tuple[int, ...]
    steps: Steps
    scalars: list[Any]  # the operands from which the constants and the fill were worked out
    constants: list[bytes]
    fill: np.generic
    shortcut: Shortcut | None = None
    result: TensorSlot = RESULT  # among the tensors of its steps


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a plan fixes, and the programs that have been made from it."""

    assignment: Assignment
    names: tuple[str, ...]  # of the operands
    layout: Layout | None
    extents: Mapping[str, int]
    functions: Mapping[str, np.ufunc]
    order: tuple[str, ...] | None
    weighs_skew: bool
    scalars: Mapping[str, int] = field(default_factory=dict)  # that its subscripts have taken in
    programs: Memo[Any, tuple[tuple[Program, Typed], ...]] = field(
        default_factory=lambda: Memo(MOST_PROGRAMS)
    )

    def with_extents(self, extents: Mapping[str, int]) -> "Recipe":
        """Gives a recipe with more extents chosen, which shares this one's programs."""
        return replace(self, extents={**self.extents, **extents})

    def with_operands(self, names: tuple[str, ...]) -> "Recipe":
        """Gives the same recipe, with the results of some of its definitions as operands too."""
        return _changed(self, (*self.names, *names), self.order) if names else self

    def in_order(self, order: tuple[str, ...] | None) -> "Recipe":
        """Gives the same recipe, with its loops as they come in an order that has others too."""
        if order is None:
            return self
        indices = self.assignment.all_indices
        ranks = {index: n for n, index in enumerate(dict.fromkeys(order + indices))}
        return _changed(self, self.names, tuple(sorted(indices, key=ranks.__getitem__)))

    @cached_property
    def name_set(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def with_result(self) -> "Recipe":
        """The same recipe, with the result among its operands."""
        result = self.assignment.result
        return self if result in self.names else replace(self, names=(*self.names, result))

    @cached_property
    def only_operands(self) -> frozenset[str] | None:
        """The keywords of a call that gives nothing else, if those can never change the recipe.

        It is None if the result must be given, or an operand stands in a subscript as a scalar.
        """
        is_fixed = self.name_set.isdisjoint((self.assignment.result, *self.scalars))
        return self.name_set if is_fixed else None

    @cached_property
    def is_direct(self) -> bool:
        """Whether a call needs no check of subscripts, and no result to write into."""
        assignment = self.assignment
        return bool(self.only_operands) and not (assignment.is_indirect or assignment.update)


@lru_cache(maxsize=1024)
def _changed(recipe: Recipe, names: tuple[str, ...], order: tuple[str, ...] | None) -> Recipe:
    """Gives a recipe that shares the other's programs. It is the same object for the same call."""
    return replace(recipe, names=names, order=order)
