"""Numbers the temporaries of a plan, and adds up what making them costs in time and memory."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from coiterate.planner.algebra.elementwise import BOOL
from coiterate.planner.algebra.expressions import Read, parts
from coiterate.planner.algebra.tensor_info import TensorInfo, plain_view, spread_hints
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.lattice.cost_constants import COPY, COPY_OVERHEAD, SEGMENT, SORT
from coiterate.planner.lattice.masks import Marks
from coiterate.planner.program.constants import Facts, argument, derived, literal
from coiterate.planner.program.estimates import COORDINATE_BYTES
from coiterate.planner.program.sizes import base_name, extent_of, extent_symbol
from coiterate.planner.schedule.step import Goal, Options, Schedule, dense_strides

# A plan past max_bytes is chosen only if every plan is. One whose entries are a guess may yet fit.
TOO_LARGE, LIKELY_TOO_LARGE = 1e30, 1e3


class Temporaries:
    """All the temporaries that the search has tried. A plan keeps only those that it reads."""

    def __init__(self, extents: Mapping[str, float], options: Options, facts: Facts) -> None:
        self.extents, self.options, self.facts = extents, options, facts
        self.schedules: list[Schedule] = []  # by the number that is a temporary's origin
        self.reads: dict[Schedule, Read] = {}
        self.marks: dict[Schedule, Read] = {}
        self.made_first: dict[TensorInfo, dict[TensorInfo, float]] = {}
        self.result: Goal | None = None  # if the plan allocates a dense one

    def read_of(self, schedule: Schedule) -> Read:
        """Gives the access that reads a step's result."""
        if schedule not in self.reads:
            node, indices = schedule.goal.node, schedule.goal.indices
            shape = tuple(map(extent_of, indices))
            sizes = tuple(int(self.extents[base_name(index)]) for index in indices)
            hints = spread_hints(schedule.layout, sizes, schedule.n_entries)
            source = TensorInfo(
                label="",
                layout=schedule.layout,
                dtype=node.dtype,
                shape=shape,
                strides=dense_strides(indices, schedule.layout) if schedule.goal.dense else None,
                views=tuple(map(plain_view, shape)),
                hints=hints if schedule.goal.dense else hints._replace(skew=_skew_of(schedule)),
                origin=len(self.schedules),
            )
            self.schedules.append(schedule)
            subscripts = tuple(Subscript(((index, 1),)) for index in indices)
            text = f"[{','.join(indices)}]"
            self.reads[schedule] = Read(node.dtype, node.fill, (), source, subscripts, text)
        return self.reads[schedule]

    def marks_of(self, schedule: Schedule) -> Read:
        """Gives the access that tells which items a step's scatter has touched."""
        if schedule not in self.marks:
            read = self.read_of(schedule)
            source = replace(read.source, dtype=BOOL)
            self.marks[schedule] = Marks(BOOL, None, (), source, read.subscripts, read.text)
        return self.marks[schedule]

    def needed(self, sources: Iterable[TensorInfo]) -> dict[TensorInfo, float]:
        """Gives every copy and temporary that is made for these tensors, with its own cost."""
        found: dict[TensorInfo, float] = {}
        for source in sources:
            if not isinstance(source.origin, str):
                if source not in self.made_first:
                    self.made_first[source] = self.needed_for(source)
                found |= self.made_first[source]
        return found

    def needed_for(self, source: TensorInfo) -> dict[TensorInfo, float]:
        """Gives one copy or temporary with its own cost, and all that must be made before it."""
        origin = source.origin
        if isinstance(origin, TensorInfo):
            return self.needed([origin]) | {source: self.cost_of_copy(origin, source)}
        schedule = self.schedules[int(origin)]
        if source is not (values := self.reads[schedule].source):
            return self.needed([values])  # marks come with them
        inputs = [part.source for part in parts(schedule.node) if isinstance(part, Read)]
        return self.needed(inputs) | {source: schedule.own_cost}

    def cost_of_copy(self, origin: TensorInfo, copy: TensorInfo) -> float:
        """Estimates the nanoseconds to convert a tensor into a sorted copy."""
        is_plain = origin.walkable and origin.ordered and origin.tiling is None
        each = COPY if is_plain and len(origin.layout) < 3 else SORT
        n_fibers = origin.hints.counts[0] + copy.hints.counts[0]
        return each * origin.n_entries + SEGMENT * n_fibers + COPY_OVERHEAD * self.options.overhead

    def penalty(self, made: Iterable[TensorInfo], goal: Goal) -> float:
        """Gives a factor on a step's cost: 1, or more if the tensors `made` may not fit."""
        arrays = [goal] if goal.dense and (goal.is_temporary or goal.layout is None) else []
        guessed = 0.0
        for source in made:
            if isinstance(source.origin, int) and source.strides is not None:
                arrays.append(self.schedules[source.origin].goal)
            else:
                coordinates = COORDINATE_BYTES * source.hints.counts[0]
                guessed += (source.dtype.itemsize + COORDINATE_BYTES) * source.n_entries
                guessed += coordinates
        if not (arrays or guessed):
            return 1.0
        arrays += [self.result] if self.result else []
        if not self.fit(arrays):
            return TOO_LARGE
        n_bytes = guessed + sum(map(self.rough_bytes, arrays))
        return LIKELY_TOO_LARGE if guessed and n_bytes > self.options.max_bytes else 1.0

    def rough_bytes(self, array: Goal) -> float:
        """Estimates a dense array's memory from the rough extents."""
        sizes = [float(self.extents[base_name(index)]) for index in array.indices]
        return array.node.dtype.itemsize * math.prod(sizes)

    def fit(self, arrays: list[Goal]) -> bool:
        """Tells whether dense arrays fit in `max_bytes`, by their exact extents if it is close."""
        limit = self.options.max_bytes
        n_bytes = sum(map(self.rough_bytes, arrays))
        error = 1.5 ** max((len(array.indices) for array in arrays), default=0)
        if not n_bytes / error <= limit <= n_bytes * error:
            return n_bytes <= limit
        sizes = [
            derived(_product, literal(array.node.dtype.itemsize), *map(argument, symbols))
            for array in arrays
            for symbols in [map(extent_symbol, array.indices)]
        ]
        return bool(self.facts.ask(_is_within, literal(limit), *sizes))


def _skew_of(schedule: Schedule) -> tuple[float, ...]:
    """Guesses that a sparse result is as crowded as an operand that has the same indices."""
    indices = schedule.goal.indices
    for read in parts(schedule.node):
        if isinstance(read, Read) and read.vanishes and len(read.subscripts) == len(indices):
            skew = dict(zip([s.bare for s in read.subscripts], read.source.hints.skew, strict=True))
            if skew.keys() == set(indices):
                share = min(schedule.n_entries / max(read.source.n_entries, 1), 1)
                return tuple(share * skew[index] for index in indices)
    return (0,) * len(indices)


def _product(*numbers: int) -> int:
    """Multiplies numbers. A guard names this function, and calls it with exact extents."""
    return math.prod(numbers)


def _is_within(limit: int, *sizes: int) -> bool:
    """Tells whether sizes add up to at most a limit."""
    return sum(sizes) <= limit
