"""A whole program: copies and runs of the driver, each of which makes one tensor."""

from functools import cached_property
from typing import NamedTuple

from coiterate.planner.formats.levels import Layout
from coiterate.planner.program.checks import Checks, Premise
from coiterate.planner.program.constants import Constant, Guard
from coiterate.planner.program.loops import ConstantSlot, DType, Folding, Sink, SizeSlot, TensorSlot
from coiterate.planner.program.sizes import Size, Symbol
from coiterate.planner.records import record

RESULT = TensorSlot(-1)  # which is the last of the tensors


class Copy(NamedTuple):
    """The general conversion. With `dimensions`, it also relabels them, as a transpose does."""

    target: TensorSlot
    source: TensorSlot
    layout: Layout
    dimensions: tuple[int, ...] | None = None
    reason: str = ""
    cost: float = 0  # rough nanoseconds
    n_bytes: float = 0


class Division(NamedTuple):
    """How one of a sink's loops may be cut into tasks."""

    extent: SizeSlot
    guide: TensorSlot | None  # a tensor whose first level that loop walks, to balance its entries
    folding: Folding | None  # set if each task needs a result of its own, to be folded afterwards
    grain: int = 1  # how many coordinates work best together, as the rows of one tile do
    depth: int = 0  # how many loops are around it, which every task runs whole


class Description(NamedTuple):
    """What warnings and errors say of a step."""

    computes: str = ""  # its part of the expression
    sweeps_for: str = ""  # a part for which it visits coordinates where sparse operands are absent
    n_written: float = 0  # the entries that its result can be counted on to have, roughly


class Walk(NamedTuple):
    """How far a loop over stored coordinates can go, and how far its index allows."""

    label: str
    reach: tuple[SizeSlot, ...]  # their sum exceeds every coordinate
    extent: SizeSlot


class ShortSum(NamedTuple):
    """A sum that stays in single precision, on the assumption that `n_terms` is within `limit`."""

    n_terms: Constant
    limit: float
    crowds: tuple[
        tuple[Symbol, TensorSlot, tuple[int, ...]], ...
    ]  # each one's name, tensor and levels


class Run(NamedTuple):
    """A nest of loops, whose sink makes the tensor `target`."""

    target: TensorSlot
    sink: Sink
    layout: Layout
    shape: tuple[SizeSlot, ...]
    dtype: DType
    initial: ConstantSlot | None  # what a dense result holds first, unless all of it is written
    division: Division | None
    cost: float  # rough nanoseconds
    n_entries: float
    checks: Checks  # to confirm once the step has run
    reason: str = ""  # why the step is made, if it is only a copy
    description: Description = Description()
    is_light: bool = False  # it fills so few buffers that longer blocks still fit the cache
    row_operands: tuple[TensorSlot, ...] = ()  # the arrays whose rows its lanes come back to
    most_doubts: float = 0  # if it lists results to redo, and `checks` asks for few
    walks: tuple[Walk, ...] = ()
    short_sums: tuple[ShortSum, ...] = ()  # to confirm before the step runs
    pattern: TensorSlot | None = None  # the tensor whose sparse levels the result has too


@record
class Program:
    """The last step makes the result, which is then converted if it is not in `layout`."""

    steps: tuple[Copy | Run, ...]
    operands: tuple[tuple[str, TensorSlot], ...]  # each one's name and number among the tensors
    labels: tuple[str, ...]  # of the tensors
    sizes: tuple[Size, ...]
    constants: tuple[Constant, ...]
    guards: tuple[Guard, ...]
    layout: Layout
    dtype: DType
    fill: Constant
    order: tuple[str, ...]
    accumulates: bool  # the last step folds an update's terms into what its result holds
    updates: bool = False  # the last step writes only entries that its result has already
    rereads: bool = False  # so it must write to a copy of the values, which it also reads
    # If the indices were split at the blocks: the result's levels, each as a dimension of its own.
    layout_in_blocks: Layout | None = None
    claims: tuple[Premise, ...] = ()  # to confirm from the operands, before the first step
    is_plain_array: bool = False  # its right side is never absent, so an array holds all it says

    @cached_property
    def shares_patterns(self) -> bool:
        """Whether any step's result takes the index arrays of another tensor."""
        return any(isinstance(step, Run) and step.pattern is not None for step in self.steps)

    @cached_property
    def cost(self) -> float:
        """The estimated time of all the steps on one thread, in nanoseconds."""
        return sum(step.cost for step in self.steps)
