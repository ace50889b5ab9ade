"""An assignment as it was written, with its implicit sums made explicit."""

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from coiterate.planner.records import record, value_record

_Value = TypeVar("_Value")

DIVISIONS = ("floor_divide", "remainder")
# Functions that only the planner writes. Dask's tasks parse the last two names.
FILLED_IN = "filled in"  # its argument, with the fill as a present value wherever that is absent
EXACT = "the subscript"  # computes its argument as a subscript is computed, and gives an int64
IS_PRESENT = "_is_present"  # `stored`, of any expression
DIFFERENCE = "_difference"  # `a - b` as in NumPy, even where an absent infinity would decide it


class Subscript(NamedTuple):
    """An affine form: `constant` plus each index times its non-zero coefficient."""

    terms: tuple[tuple[str, int], ...]
    constant: int = 0

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(index for index, _ in self.terms)

    @property
    def bare(self) -> str | None:
        """The index if the subscript is nothing more, as `i` is but `i+1` is not; else None."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and self.constant == 0:
            return self.terms[0][0]
        return None

    def __str__(self) -> str:
        factors = {1: "+", -1: "-"}
        text = "".join(factors.get(scale, f"{scale:+}*") + index for index, scale in self.terms)
        if self.constant or not text:
            text += f"{self.constant:+}"
        return text.removeprefix("+")


@value_record
class Indirect(Generic[_Value]):
    """A subscript that is not affine, such as `g[i]` or `(i + 1) % 8`, and so is computed."""

    value: _Value  # an expression, or once it is typed, an int64 node
    indices: tuple[str, ...]
    text: str

    @property
    def bare(self) -> None:
        return None

    def __str__(self) -> str:
        return self.text


AnySubscript: TypeAlias = "Subscript | Indirect[Expression]"


def dimension_index(name: str, dimension: int) -> str:
    """Names the index of a dimension that has no bare subscript. No user's name is like it."""
    return f"{name}.{dimension}"


@record
class Number:
    """A literal. `2` and `2.0` are not equal, since integers times only one of them wrap around."""

    value: bool | int | float | complex

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Number):
            return False
        return type(self.value) is type(other.value) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"Number({self.value!r})"


@value_record
class IndexValue:
    index: str


@value_record
class Access:
    """`A[i,j]`, or with no subscripts a bare name: a scalar operand, `inf` or `nan`."""

    name: str
    subscripts: tuple[AnySubscript, ...]
    text: str  # as written, without spaces


@value_record
class Operator:
    ufunc: str  # its name in NumPy
    arguments: tuple["Expression", ...]
    use: Access | None = field(default=None, compare=False)  # of a definition, that it stands for


@value_record
class Call:
    """A ufunc, cast, `abs`, `real`, `imag`, `where` or `stored`, or a name that a keyword binds."""

    function: str
    arguments: tuple["Expression", ...]
    use: Access | None = field(default=None, compare=False)  # of a definition, that it stands for


@value_record
class Reduction:
    """A fold by a ufunc, or, if not `named`, perhaps a statistic such as `mean` or `sort`."""

    ufunc: str  # its name in NumPy, or for `reduce(f, ...)` the name `f`
    indices: tuple[str, ...]
    body: "Expression"
    named: bool = False  # written as `reduce(f, ...)`, so a keyword may bind `f`
    # A maximum that only keeps `exp` in range. It cancels out of the result, so it passes no
    # gradient back, and over no values it may be anything.
    is_shift: bool = False
    rank: "AnySubscript | None" = None  # which item `sort` or `argsort` gives
    is_implicit: bool = field(default=False, compare=False)
    lookup: "Lookup | None" = field(default=None, compare=False)
    use: Access | None = field(default=None, compare=False)  # of a definition, that it stands for


class Lookup(NamedTuple):
    """Another way to get a definition's reduction, if the definition is read more than once.

    It is computed once for each of the definition's own indices, and then gathered.
    """

    table: Reduction
    subscripts: Mapping[str, AnySubscript]  # what each of those indices stands for
    is_compared: bool  # with another use of the definition, so both must be rounded alike


@value_record
class Selection:
    """`topk` or `bottomk`. It binds `index` in `body`, and gives what it keeps at `at`."""

    function: str
    index: str
    count: "Expression"
    body: "Expression"
    at: AnySubscript  # the same index, unless a definition is used at another subscript


Expression: TypeAlias = Number | IndexValue | Access | Operator | Call | Reduction | Selection


def arrays_in(value: Expression) -> list[str]:
    """Names the index arrays that a subscript computes with, but not those inside their own."""
    if isinstance(value, Operator):
        return [name for argument in value.arguments for name in arrays_in(argument)]
    return [value.name] if isinstance(value, Access) else []


class Statement(NamedTuple):
    """One of several assignments, as it was written."""

    assignment: "Assignment"
    names: Mapping[str, str]  # what each of its indices is called once definitions are written out


@value_record
class Assignment:
    """A parsed expression: `result[indices] = body`, with any definitions written out."""

    text: str
    result: str
    indices: tuple[str, ...]
    body: Expression
    update: str | None  # the ufunc that folds the body into the result: "add" for +=, None for =
    accesses: tuple[Access, ...]  # each distinct one, in order of appearance
    functions: frozenset[str]  # the names that a keyword may bind to a ufunc
    reduced: tuple[str, ...]  # indices that a written reduction binds
    summed: tuple[str, ...]  # indices that are summed implicitly
    # If there are definitions, each of them and then the last assignment. `body` uses none.
    statements: tuple[Statement, ...] = field(default=(), compare=False)
    # The left side's subscripts, unless they are distinct bare indices. `indices` then has one
    # for each dimension, and `reduced` has those on the left that do not stand alone.
    places: tuple[AnySubscript, ...] = ()

    @cached_property
    def gathered(self) -> dict[str, tuple[str, int]]:
        """For each dimension with a computed subscript: its own index, its tensor and number."""
        return {
            dimension_index(item.name, n): (item.name, n)
            for statement in (self, *self.as_written)
            for item in statement.accesses
            for n, subscript in enumerate(item.subscripts)
            if isinstance(subscript, Indirect)
        }

    @cached_property
    def adjacent_indices(self) -> tuple[tuple[str, str], ...]:
        """The pairs of indices that the last two subscripts of one access have, one in each."""
        lasts = [item.subscripts[-2:] for item in self.accesses if len(item.subscripts) > 1]
        pairs = [(a, b) for outer, inner in lasts for a in outer.indices for b in inner.indices]
        return tuple(dict.fromkeys(pairs))

    @cached_property
    def index_arrays(self) -> frozenset[str]:
        """The operands that stand in a subscript, on either side."""
        return frozenset(
            name
            for item in self.as_written
            for subscripts in (item.places, *(access.subscripts for access in item.accesses))
            for subscript in subscripts
            if isinstance(subscript, Indirect)
            for name in arrays_in(subscript.value)
        )

    @cached_property
    def is_indirect(self) -> bool:
        """Whether it has a computed subscript, or a left side that is not distinct bare indices."""
        return any(item.places or item.gathered for item in self.as_written)

    @cached_property
    def reductions(self) -> list[Reduction]:
        """Each reduction, those around others first."""
        found = [self.body]
        for part in found:
            found += getattr(part, "arguments", ())
            found += [part.body] if isinstance(part, Reduction | Selection) else []
        return [part for part in found if isinstance(part, Reduction)]

    @cached_property
    def sorts(self) -> list[Reduction]:
        """Each `sort` and `argsort`, those around others first."""
        return [part for part in self.reductions if part.rank]

    @cached_property
    def has_median(self) -> bool:
        return any(part.ufunc == "median" for part in self.reductions)

    @property
    def all_indices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.indices + self.reduced + self.summed))

    @cached_property
    def sized_indices(self) -> tuple[str, ...]:
        """Every index that a plan may need the extent of, those of its definitions too."""
        own = [name for _, names in self.statements for name in names.values()]
        return tuple(dict.fromkeys((*self.all_indices, *self.gathered, *own)))

    @property
    def named_statements(self) -> tuple[Statement, ...]:
        """Its statements, or with no definitions, itself with each index under its own name."""
        return self.statements or (Statement(self, {index: index for index in self.all_indices}),)

    @property
    def as_written(self) -> tuple["Assignment", ...]:
        """Its definitions and then its last statement, before any was written out."""
        return tuple(item.assignment for item in self.statements) or (self,)
