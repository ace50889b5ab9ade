"""The cost model's constants. Each was measured roughly, on one core with operands in memory."""

from typing import Any

import numpy as np

from coiterate.planner.program.inspection import is_numpy_ufunc

# Nanoseconds to produce lanes.
SEGMENT = 3.0  # to start a loop under one parent
LANE = 0.4  # to step an iterator
TILED_LANE = 1.2  # to list one entry of a block
MERGE = 2.0  # for each lane that enters a merge
LOOKUP = 1.0  # for each coordinate looked up in a table
SEARCH = 10.0  # to search one fiber
DRAIN = 6.0  # to sort and remove one slot of a workspace
SORTED_LANE = 10.0  # to put one entry of an unsorted fiber in order, a block at a time
WINDOW = 2.0  # for each entry or window of a subsection
EMPTY_WINDOW = 30.0  # to look into a window that holds nothing

# Nanoseconds to compute, for one lane.
OPERATION = 0.4  # a ufunc, or a load from the next address
GATHER = 1.0  # a load at a stored coordinate
GATHERED_CAST = 0.9  # a cast of such a load, which a kernel then cannot do as it folds
STRIDED = 3.0  # a load against the layout of a dense operand
WORKSPACE = 4.0  # a fold into a workspace
UNCACHED = 40.0  # more, if that workspace has over CACHED_SLOTS slots
ROW = 2.0  # to start on a dense row
ROW_ITEM = 0.15  # each item of that row
BAND_ITEM = 0.1  # likewise, where the rows of a band of tiles share it
TILE_CALL = 150.0  # to call BLAS, shared among the lanes of a tile
TILE_ITEM = 0.05  # each multiplication that BLAS does
TURNED_TILE_ITEM = 0.08  # likewise, with a matrix that it must read transposed
SCAN = 0.25  # to find the least or greatest of an operand's values

# Nanoseconds for a lane of NumPy's slower ufuncs, by name. They are between those of processors
# with AVX2 and with AVX-512.
FUNCTIONS = {
    **dict.fromkeys(("divide", "sqrt", "reciprocal"), 0.8),
    **dict.fromkeys(("exp", "exp2", "log", "log2", "log10", "tanh", "floor_divide"), 3.0),
    **dict.fromkeys(("expm1", "log1p", "cbrt", "remainder", "fmod", "power", "float_power"), 8.0),
    **dict.fromkeys(("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"), 8.0),
    **dict.fromkeys(("sinh", "cosh", "arcsinh", "arccosh", "arctanh"), 8.0),
    **dict.fromkeys(("logaddexp", "logaddexp2", "gcd", "lcm"), 20.0),
}
COMPLEX_MAGNITUDE = 3.0
FOREIGN_FUNCTION = 15.0  # a ufunc from elsewhere, such as `scipy.special`
COSTLY_FUNCTION = 5.0  # from which it pays to set apart the lanes that need it

# Nanoseconds to write, for one entry.
SCATTER = 1.5  # a fold into a dense result
UNCACHED_SCATTER = 1.5  # more, if the loops jump about a matrix of over CACHED_ITEMS items
ASSEMBLE = 1.5  # each level of a sparse result
DENSE_ITEM = 1.0  # to allocate and clear a dense result
MARKED_ITEM = 4.0  # of scattering, that make one more item of a marked array worthwhile
TRANSPOSE = 2.0  # an array in another order of dimensions
COPY = 12.0  # a matrix in another order of levels
SORT = 40.0  # any other conversion

# Multiples of `Options.overhead`, the nanoseconds that Python spends on the least of actions.
STEP_OVERHEAD = 2  # to start a step
COPY_OVERHEAD = 20  # to start a copy
NEGLIGIBLE = 10  # a run too short to be worth more planning
LEAST_UNROLLED = 1 / 8  # lanes that repay a column for each coordinate of a short index
LEAST_MARKED = 100  # a scatter too short to be worth a marked array

# Ratios.
UNTHREADED = 2.0  # the penalty on work that threads cannot share
FEW_FIBERS = 0.1  # the share of fibers with entries, below which galloping beats visiting all
SELDOM = 0.25  # entries a window, below which the loops above skip the empty ones
RARE = 0.02  # the share of parents for which a default must be visited, and not counted
UNMASKED = 0.5  # the share of parents that pass a condition of which nothing is known
UNSTOPPED = 0.5  # the share of a long fiber that an any or all reads before its result is known
PROBE_RATIO = 8  # of two fibers' lengths, past which searching the longer beats merging
INTERVAL_RATIO = 2  # likewise, past which walking an interval beats testing the other's lanes
LOOKUP_RATIO = 32  # likewise, past which a lookup searches
OVERLAP = 0.1  # real operands are correlated: an intersection keeps at least this share

# Counts.
LANES_A_BLOCK = 1024  # about how many lanes are grouped at once
LEAST_TILE_LANES, LEAST_TILE = 4, 1024  # lanes, and multiplications, that pay for a call of BLAS
TILE_LANES = 64  # about the most lanes that go to BLAS at once
PACKED_ITEMS, LEAST_PACKED_LANES = 2**14, 8  # of the strided rows that a block puts side by side
LEAST_STOPPED = 16  # lanes of a fiber, below which stopping early saves nothing
SHORT_INDEX = 4  # a rough extent, so up to 5. From there a loop over rows is as fast as unrolling
VECTOR_ROW = 4  # floats: the one short row that a formula reads faster whole than unrolled
MOST_UNROLLED = 256  # parts of the expression that unrolling one index may make
LEAST_ROW = 8  # items, below which a row takes no less time
CACHED_ITEMS = 2**19  # of a dense result that stays in the cache
CACHED_SLOTS = 2**17  # of a workspace that stays in the cache
MAX_TABLE = 2**26  # slots of a lookup table


def function_cost(ufunc: np.ufunc, dtype: np.dtype[Any]) -> float:
    """Estimates the nanoseconds that a ufunc takes for one lane of this dtype."""
    if ufunc is np.absolute and dtype.kind == "c":
        return COMPLEX_MAGNITUDE
    return FUNCTIONS.get(ufunc.__name__, OPERATION) if is_numpy_ufunc(ufunc) else FOREIGN_FUNCTION
