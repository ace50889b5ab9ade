"""What the runtime runs: loops, the streams that drive them, columns over their lanes, and sinks.

These parts compare by identity, and a column that is reached twice is computed once. They name a
call's arguments by slots. Each kind of slot has a type, so that programs can be combined.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, TypeAlias

import numpy as np

from coiterate.planner.formats.levels import LevelType
from coiterate.planner.formats.tilings import Tiling
from coiterate.planner.records import record

DType: TypeAlias = np.dtype[Any]


class SizeSlot(int):
    """Numbers one of a program's integer arguments."""


class ConstantSlot(int):
    """Numbers one of a program's scalars."""


class TensorSlot(int):
    """Numbers one of a program's operands, copies and temporaries."""


class Fusion(StrEnum):
    """The ways in which one kernel may do the work of several columns.

    A program states each one that it uses, and the runtime runs what is stated. Tests switch them
    off by name, and compare.
    """

    GATHER_DOT = "gather-dot"  # a fold pairs its two factors as it goes
    POOLED_FOLD = "pooled fold"  # a total ignores where the fibers of its inner loops end
    FIBER_LENGTH = "fiber length"  # a count of a fiber's entries visits none of them
    COUNTED_FLAGS = "counted flags"  # a sum of bools does not widen each one first
    TILE_DOT = "tile dot"  # blocked or structured rows times a vector, a tile at a time
    COPIED_ROWS = "copied rows"  # an array is transposed a tile at a time
    TILE_PANEL = "tile panel"  # blocked rows times a matrix, a band at a time
    DENSE_DOT = "dense dot"
    ROW_PANEL = "row panel"
    STORED_ROWS = "stored rows"  # a panel sums straight into a dense result
    SCATTERED_ROWS = "scattered rows"
    ASSEMBLED_ROWS = "assembled rows"  # a sparse result's dense last level takes whole rows
    MATRIX_ROWS = "matrix rows"  # BLAS multiplies the lanes' rows by a matrix that they share
    OUTER_PRODUCTS = "outer products"  # BLAS sums the outer products of the lanes' rows
    PATCHED_LOAD = "patched load"  # a fiber is spread over a dense loop, and never searched
    MASKED_LOOP = "masked loop"  # a loop has no lanes under the parents that a mask rules out
    EARLY_STOP = "early stop"  # any and all leave a long loop once its result is known
    SCALED_SCATTER = "scaled scatter"  # a scatter multiplies by a factor from the loop above
    UNROLLED = "unrolled"  # a short dense index is no loop, but a column for each coordinate
    LOOKUP = "lookup"  # an intersection finds its lanes in a table of one fiber
    SHARED_LOOP = "shared loop"  # folds and sinks over the same lanes run one loop
    SHARED_PATTERN = "shared pattern"  # a result has an operand's pattern, and only new values
    FORMULA = "formula"  # a loop's plain arithmetic, with its gathers, takes one pass


ALL_FUSIONS = frozenset(Fusion)


class Stream:
    """Turns a block of parents into blocks of lanes, sorted by parent and coordinate."""


@record
class Loop:
    """Runs over the lanes that `source` gives under each lane of `parent`."""

    index: str
    parent: "Loop | None"  # None for the root, which has one lane and no source
    source: Stream | None
    cases: Callable[[], str] | None = None  # spells out the lattice that the source runs
    swept: tuple[str, ...] = ()  # the accesses of whose sparse dimension it visits every coordinate
    has_formulas: bool = False  # whether its arithmetic runs as `formulas.py` groups it


@record
class Column:
    """One value, and whether it is present, for each lane of a loop."""

    loop: Loop
    dtype: DType


@record
class Fibers:
    """The fibers of one sparse level under a column of parent positions."""

    label: str
    operand: TensorSlot
    level: int
    type: LevelType
    size: SizeSlot
    parents: Column
    parent_ends: Column | None  # under a nonunique level, each parent is a run of positions
    unique: bool


@record
class TiledFibers:
    """The rows of a blocked or structured operand under a column of row numbers."""

    label: str
    operand: TensorSlot
    tiling: Tiling
    size: SizeSlot
    parents: Column
    dtype: DType


@record
class Folding:
    """How a reduction combines two values."""

    ufunc: np.ufunc
    dtype: DType
    identity: ConstantSlot  # only a filler unless `has_identity`
    has_identity: bool


@record
class Term:
    """What a scatter folds in: `values`, times any `scale` from the loop above.

    If `values` are bools and the folding is not, each true one adds 1.
    """

    values: Column
    scale: Column | None = None


@record
class GatherDot:
    """Folds `pairing(first, second)` with no column between. Neither factor is ever absent."""

    pairing: np.ufunc
    first: Column
    second: Column


@record
class RowTerm:
    """`scale` times the elementwise product of one or two rows, each a column of addresses.

    Integers and bools have only one row, and their sums have 64 bits.
    """

    scale: Column | None
    first: Column
    second: Column | None
    dtype: DType
    width: SizeSlot
    fold: np.ufunc = np.add  # how terms combine


@record
class Workspace:
    """Folds the lanes of the last loop by coordinate, for one parent of the first at a time."""

    loops: tuple[Loop, ...]
    owners: Column  # in the last loop but one: the parent that each lane descends from
    extent: SizeSlot
    folding: Folding | None  # None collects coordinates only
    term: Term | None
    keys: Column | None = None  # to fold by, in place of the coordinate


# Iterators. Their lanes carry positions.


@record
class Trivial(Stream):
    """A level's entries, one lane each."""

    fibers: Fibers


@record
class Dedup(Stream):
    """One lane for each run of equal coordinates, as in the rows of sorted COO."""

    inner: Trivial


@record
class Tiled(Stream):
    """The entries of each row of a blocked or structured operand."""

    fibers: TiledFibers


@record
class Unsorted(Stream):
    """Unlike any other stream, it may give a fiber's coordinates in any order, and repeat them."""

    inner: Trivial | Tiled
    size: SizeSlot
    by_share: bool = False  # under the root: a task's coordinates stand for that share of entries


@record
class Sliced(Stream):
    """Shows the inner coordinate `offset + step * c` as `c`, for `c < size`."""

    inner: Stream
    offset: SizeSlot
    step: SizeSlot
    size: SizeSlot


@record
class Padded(Stream):
    """Shows the inner coordinate `c` as `before + c`."""

    inner: Stream
    before: SizeSlot


@record
class SubsectionTraversal(Stream):
    """A slice whose offset differs from parent to parent."""

    inner: Stream
    offsets: Column
    step: SizeSlot
    size: SizeSlot


@record
class NonEmptySubsection(Stream):
    """Each `c < size` for which the `width` coordinates from `offset + step * c` hold an entry."""

    inner: Stream
    offsets: Column
    step: SizeSlot
    size: SizeSlot
    width: SizeSlot


@record
class Lookup(Stream):
    """Intersects with fibers that seldom change, each scattered once into a table."""

    inner: Stream
    fibers: Fibers


# Other streams.


@record
class Universal(Stream):
    """Every coordinate below `extent`."""

    extent: SizeSlot


@record
class Constraint:
    """Allows `c` if `low <= scale * c + offset <= high` for some offset from `least` to `most`."""

    low: Column  # all four are of the loop above
    high: Column
    least: Column
    most: Column
    scale: int
    another: "Constraint | None"


@record
class Interval(Stream):
    """The coordinates below `extent` that a chain of constraints allows."""

    constraint: Constraint
    extent: SizeSlot


@record
class Occupied(Stream):
    """Under the root: the coordinates of a dense first level whose fibers hold an entry."""

    label: str
    operand: TensorSlot
    extent: SizeSlot


@record
class Gated(Stream):
    """Another stream's lanes, under only some of the parents."""

    inner: Stream
    gate: Column  # parents where it is false have no lanes


@record
class Subset(Stream):
    """One lane under each parent where `gate` is true. Its loop has no index."""

    gate: Column


@record
class Values(Stream):
    """The lanes of the column's loop where the column is present, carrying its values."""

    column: Column


@record
class Join(Stream):
    """A union or intersection. Its lanes carry the values of each side that has a dtype."""

    left: Stream
    right: Stream
    union: bool
    extent: SizeSlot
    dtypes: tuple[DType | None, DType | None] = (None, None)
    fills: tuple[ConstantSlot, ConstantSlot] | None = None


@record
class Drained(Stream):
    """What a workspace holds, in order of coordinate. Its lanes carry the values."""

    workspace: Workspace


@record
class DrainedRows(Drained):
    """The rows of a workspace whose keys are `row * width + column`."""

    width: SizeSlot


@record
class DrainedColumns(Stream):
    """Directly under `DrainedRows`: the entries of each."""


# Columns of positions and coordinates.


@record
class Linear(Column):
    """`constant + outer + scale * coordinate + sum(factor * term)`, present where all are."""

    constant: SizeSlot
    outer: Column | None  # in the loop above
    scale: SizeSlot | None
    terms: tuple[tuple[Column, SizeSlot], ...]


@record
class LaneNumber(Column):
    """Each lane's place in its block."""


@record
class Inside(Column):
    """Zero, present where `low <= coordinate < high`."""

    coordinate: Column
    low: SizeSlot
    high: SizeSlot


@record
class InInterval(Column):
    """True where `low <= number <= high`, and absent elsewhere."""

    number: Column
    low: Column
    high: Column
    label: str


@record
class Position(Column):
    """What the loop's iterator (side 0) or its lookup (side 1) carries."""

    side: int


@record
class MergedPosition(Column):
    """The position that one side of the loop's join carries; absent where that is negative."""

    side: int
    always: bool  # the join is an intersection, so it is never absent


@record
class Locate(Column):
    """The position of a coordinate in each lane's fiber; absent if the fiber lacks it."""

    fibers: Fibers
    coordinate: Column


@record
class LocateInTiles(Column):
    """The position of a coordinate's value in each lane's row of tiles, if it has one."""

    fibers: TiledFibers
    coordinate: Column


@record
class FiberLength(Column):
    """How many entries each fiber has; absent where it has none."""

    fibers: Fibers


@record
class RunEnd(Column):
    """Where the run of equal coordinates that starts at a position ends."""

    position: Column


# Columns of values.


@record
class Broadcast(Column):
    """One constant in every lane, which is present in all of them or in none."""

    constant: ConstantSlot
    present: bool


@record
class Expand(Column):
    """A column of the loop above, repeated for the lanes under each of its own."""

    outer: Column


@record
class Load(Column):
    """An operand's values at some positions, with `fill` where those are absent."""

    label: str
    operand: TensorSlot
    position: Column
    fill: ConstantSlot | None


@record
class Patched(Column):
    """Under the universal index: the values of a last level, with `fill` between its entries."""

    fibers: Fibers  # in the loop above
    fill: ConstantSlot


@record
class Payload(Column):
    """The values that one side of the loop's stream carries."""

    side: int


@record
class Apply(Column):
    """A ufunc, present where all of `deciders` are, or with none, where any of `counted` is."""

    ufunc: np.ufunc
    arguments: tuple[Column, ...]
    deciders: tuple[int, ...] = ()
    counted: tuple[int, ...] = ()
    fill: ConstantSlot | None = None


@record
class Convert(Column):
    """A cast, or the imaginary part of a complex column."""

    argument: Column
    imaginary: bool


@record
class Choose(Column):
    """The value and the presence of one column or the other, as a condition says."""

    condition: Column
    if_true: Column
    if_false: Column


@record
class IsPresent(Column):
    """True where the argument is present, and absent elsewhere."""

    argument: Column


@record
class Everywhere(Column):
    """The argument's values, all counted as present."""

    argument: Column
    is_optional: bool = False  # it only spares a fold the work of leaving out absent identities


@record
class Reduce(Column):
    """Folds the present lanes of `body`, a column of a loop inside this one, or counts them.

    It counts the true ones if `body` is of bools and the folding is not.
    """

    folding: Folding
    body: Column
    gather_dot: GatherDot | None  # computes the body as it folds
    is_partial: bool = False  # its values are the terms of another loop of the same reduction
    pooled: bool = False  # only the fold of all its lanes is used, so any lane may hold any part


@record
class StoppingReduce(Reduce):
    """An any or all that skips what is left of a parent. A gather-dot pairs by `&`."""

    decisive: bool = True  # the value that settles the result


@record
class Spread(Column):
    """The values of `body`, a column of a Subset's loop; absent in the lanes that it leaves out."""

    body: Column
    fill: ConstantSlot


@record
class TileDot(Column):
    """The dot product of each row with a dense vector, which starts at `position`."""

    fibers: TiledFibers
    label: str
    operand: TensorSlot
    position: Column
    step: SizeSlot


@record
class WorkspaceProbe(Column):
    """What a workspace holds at each lane's coordinate."""

    workspace: Workspace


@record
class FoldGaps(Column):
    """Folds `background` into `partial` once for each of the `total - count` lanes not visited."""

    folding: Folding
    partial: Column
    count: Column
    background: Column
    total: SizeSlot
    idempotent: bool
    annihilates: bool
    fill: ConstantSlot | None


# Rows: a dense innermost index as a lane's width. A column of rows holds their addresses.


@record
class OperandRows(Column):
    """Rows of `width` items, `step` apart, that start at positions in an operand."""

    label: str
    operand: TensorSlot
    position: Column
    step: SizeSlot
    width: SizeSlot
    element: DType


@record
class ComputedRows(Column):
    """The values of `body` under each lane, as a row."""

    body: Column  # in a universal loop inside this one
    width: SizeSlot


@record
class InterleavedRows(Column):
    """Rows whose items come from these columns, one from each."""

    items: tuple[Column, ...]


@record
class ProductRows(Column):
    """Each lane's own term, as a row. It is only ever a factor of a sum's term."""

    term: RowTerm


@record
class Panel(Column):
    """The fold of `term` over the lanes of `inner`."""

    inner: Loop
    term: RowTerm
    is_partial: bool = False  # its rows are the terms of another loop of the same reduction


@record
class TilePanel(Column):
    """Each row of dense tiles times the dense matrix that starts at `position`."""

    fibers: TiledFibers
    label: str
    operand: TensorSlot
    position: Column
    steps: tuple[SizeSlot, SizeSlot]
    width: SizeSlot


@record
class MatrixRows(Column):
    """Each lane's row times the matrix that starts at its position in an operand."""

    rows: Column
    label: str
    operand: TensorSlot
    position: Column
    shape: tuple[SizeSlot, SizeSlot]
    steps: tuple[SizeSlot, SizeSlot]
    element: DType


@record
class RowElement(Column):
    """The item of its parent's row at each lane's coordinate, or `fill` if the row is absent."""

    rows: Column  # in the loop above
    width: SizeSlot
    fill: ConstantSlot


@record
class RowDot(Column):
    """The sum of the items of each lane's term."""

    term: RowTerm


@record
class Sink:
    """Writes the lanes of the last of `loops` to the result. Tasks cut one of them."""

    loops: tuple[Loop, ...]


@record
class Store(Sink):
    """Writes each value to its position in a dense result."""

    position: Column
    values: Column


@record
class Marks:
    """An array of bools that tells which items of a dense result had a term."""

    tensor: TensorSlot
    n_items: SizeSlot


@record
class Scatter(Sink):
    """Folds each term into its position in a dense result."""

    position: Column
    folding: Folding
    term: Term
    marks: Marks | None = None


@record
class StoreRows(Sink):
    """Writes each row to a dense result, from its position on."""

    position: Column
    rows: Column  # any column of rows that can be told where to go


@record
class ScatterRows(Sink):
    """Folds each row into a dense result, from its position on."""

    position: Column
    term: RowTerm


@record
class OuterProducts(Sink):
    """Adds `scale * first[a] * second[b]` to the matrix that starts at each lane's position."""

    position: Column
    scale: Column | None
    first: Column  # of rows
    second: Column
    shape: tuple[SizeSlot, SizeSlot]
    steps: tuple[SizeSlot, SizeSlot]
    element: DType


@record
class Total(Sink):
    """Writes one partial result a task."""

    values: Reduce


@record
class Assemble(Sink):
    """Builds `n_dense` dense levels, then compressed ones."""

    n_dense: int
    prefix: Column  # the position under the dense levels
    values: Column
    sizes: tuple[SizeSlot, ...]  # of the levels


@record
class AssembleRows(Assemble):
    """Builds levels as `Assemble` does, and one more dense one: `values` is a column of rows."""


@record
class Together(Sink):
    """Runs `loops` once for several sinks whose own loops begin with them."""

    sinks: tuple[Sink, ...]
    numbers: tuple[int | None, ...]  # of each one's result in the pass; None if it is a Together
