"""Random contractions over semirings, each spelled flat and in one other way.

A contraction is the semiring's sum, over all indices but at most one, of a product of factors.
Its value comes from NumPy, one index at a time, and owes nothing to either spelling.
"""

import warnings
from functools import lru_cache
from typing import NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse as sp
from seeded_runs import SEEDS_PER_TEXT, pick, pick_weighted, summarize

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override
from coiterate.engine import execution

N = 300  # rows and columns of a sparse matrix
THIN, THIN_INDEX = 3, "c"  # the columns of a thin dense matrix
OVERHEAD = 2.0  # a thousandth of the usual, so plans are those of operands 1,000 times as large
LANE_RATIO, SIGNED_LANE_RATIO = 2, 10
LANES_PER_ENTRY = 100  # at most, so that two equally hopeless plans do not pass


class Semiring(NamedTuple):
    reduction: str
    product: str  # a template for the product of two texts
    add: np.ufunc
    times: np.ufunc
    zero: float  # the sparse matrices' fill
    dtypes: tuple[str, ...]


FLOATS = ("float32", "float64")
PLUS_TIMES = Semiring("sum", "({} * {})", np.add, np.multiply, 0, (*FLOATS, "int32", "int64"))
ANY_AND = Semiring("any", "({} & {})", np.logical_or, np.logical_and, False, ("bool",))
MIN_PLUS = Semiring("min", "({} + {})", np.minimum, np.add, np.inf, FLOATS)
MAX_PLUS = Semiring("max", "({} + {})", np.maximum, np.add, -np.inf, FLOATS)
MAX_TIMES = Semiring("max", "({} * {})", np.maximum, np.multiply, 0, FLOATS)
MIN_MAX = Semiring("min", "maximum({}, {})", np.minimum, np.maximum, np.inf, FLOATS)
SEMIRINGS = {PLUS_TIMES: 6, ANY_AND: 1, MIN_PLUS: 1.5, MAX_PLUS: 1, MAX_TIMES: 1, MIN_MAX: 1}


class Factor(NamedTuple):
    name: str
    indices: str  # one letter each
    subtracted: bool = False  # only where the product is `+`

    def __str__(self):
        return f"{self.name}[{','.join(self.indices)}]"


class Pattern(NamedTuple):
    format: str
    has_hub: bool
    rows: np.ndarray
    columns: np.ndarray


class Contraction(NamedTuple):
    semiring: Semiring
    dtype: np.dtype
    factors: list[Factor]
    patterns: dict[str, Pattern]  # of the factors that are sparse
    masked: bool  # whether the first three factors are a mask [i,k] and a product [i,j], [j,k]
    kept: str  # the result's index; like the next two, it is empty if there is none
    condition: str  # the index in `m[.] > 0`
    divisor: str  # the index in `/ d[.]`
    negated: bool


def draw_pattern(rng, hub):
    """Draws a few entries a row, and fills the row and column `hub` unless that is None."""
    stored = rng.random((N, N)) < pick(rng, [2, 4, 6]) / N
    if hub is not None:
        stored[hub] = stored[:, hub] = True
    return Pattern(pick(rng, ["csr", "csr", "csc"]), hub is not None, *np.nonzero(stored))


def draw_subscripts(rng, shape):
    """Gives the indices of each factor of a chain, a star or a masked product."""
    if shape == "masked":
        return ["ik", "ij", "jk", *pick(rng, [[], [], ["k"], ["j"]])]
    if shape == "star":
        return ["ij", "jk", "jl", *pick(rng, [[], ["k"], ["l"]])]
    n_factors = rng.integers(2, 5)
    ending = pick(rng, [[], ["{}"], ["{}"], ["{}c"], ["{}c", "c"]])[: n_factors - 1]
    links = ["ij", "jk", "kl", "lp"][: n_factors - len(ending)]
    return links + [indices.format(links[-1][1]) for indices in ending]


def draw_contraction(rng):
    semiring = pick_weighted(rng, SEMIRINGS)
    dtype = np.dtype(pick(rng, semiring.dtypes))
    shape = pick_weighted(rng, {"chain": 6, "star": 1, "masked": 1})
    hub, factors, patterns = rng.integers(N) if rng.random() < 0.6 else None, [], {}
    for place, indices in enumerate(draw_subscripts(rng, shape)):
        if len(indices) == 1:
            subtracted = semiring.times is np.add and rng.random() < 0.5
            factors.append(Factor(f"x{place}", indices, subtracted))
        elif THIN_INDEX in indices:
            factors.append(Factor(f"V{place}", indices))
        else:
            name = pick(rng, list(patterns)) if patterns and rng.random() < 0.4 else f"A{place}"
            if name not in patterns:
                patterns[name] = draw_pattern(rng, hub if rng.random() < 0.9 else None)
            transposed = rng.random() < 0.2
            factors.append(Factor(name, indices[::-1] if transposed else indices))
    indices = sorted({index for factor in factors for index in factor.indices})
    long_indices = [index for index in indices if index != THIN_INDEX]
    divides = semiring is PLUS_TIMES and dtype.kind == "f" and rng.random() < 0.3
    return Contraction(
        semiring=semiring,
        dtype=dtype,
        factors=factors,
        patterns=patterns,
        masked=shape == "masked",
        kept=pick(rng, ["", "i", "i", "i" if shape == "masked" else pick(rng, indices)]),
        condition=pick(rng, long_indices) if rng.random() < 0.3 else "",
        divisor=pick(rng, long_indices) if divides else "",
        negated=semiring is PLUS_TIMES and rng.random() < 0.3,
    )


def conditioned(semiring, text, index, flipped=False):
    """Spells `text` where `m[index] > 0`, and the semiring's zero elsewhere."""
    if flipped:
        return f"where(m[{index}] <= 0, {semiring.zero}, {text})"
    return f"where(m[{index}] > 0, {text}, {semiring.zero})"


def reduced(semiring, text, indices):
    return f"{semiring.reduction}({', '.join(indices)}, {text})" if indices else text


def access(name, indices):
    return str(Factor(name, indices)) if indices else name


def spell_flat(contraction):
    """Spells one reduction of one product, with any sign on the first factor."""
    semiring, factors = contraction.semiring, contraction.factors
    text, *others = (f"(-{factor})" if factor.subtracted else str(factor) for factor in factors)
    text = f"(-{text})" if contraction.negated else text
    for other in others:
        text = semiring.product.format(text, other)
    if contraction.divisor:
        text = f"{text} / d[{contraction.divisor}]"
    if contraction.condition:
        text = conditioned(semiring, text, contraction.condition)
    bound = {index for factor in factors for index in factor.indices} - {contraction.kept}
    return f"{access('y', contraction.kept)} = {reduced(semiring, text, sorted(bound))}"


class Part(NamedTuple):
    """A product of some of the factors, perhaps reduced over indices that no other factor has."""

    text: str
    free: frozenset[str]
    subtrahend: str = ""  # `x[k]`, if the text is `(-x[k])`


class Respeller:
    """Joins the factors two at a time, in random order, with the other operations in between."""

    def __init__(self, contraction, rng):
        self.semiring, self.kept, self.rng = contraction.semiring, contraction.kept, rng
        # Each of these three is cleared once it has been written.
        self.condition, self.divisor = contraction.condition, contraction.divisor
        self.negated = contraction.negated
        self.definitions = []
        self.parts = [
            Part(f"(-{factor})", frozenset(factor.indices), str(factor))
            if factor.subtracted
            else Part(str(factor), frozenset(factor.indices))
            for factor in contraction.factors
        ]

    def spell(self):
        for _ in range(len(self.parts)):
            self.parts.append(self.wrap(self.parts.pop(0), chance=0.15))
        while len(self.parts) > 1:
            self.parts.append(self.wrap(self.join_two(), chance=0.5))
        whole = self.wrap(self.parts.pop(), chance=1)
        return "; ".join([*self.definitions, f"{access('y', self.kept)} = {whole.text}"])

    def join_two(self):
        """Takes two parts, usually with an index in common, and gives their product."""
        rng, parts = self.rng, self.parts
        left = parts.pop(rng.integers(len(parts)))
        neighbours = [place for place, part in enumerate(parts) if part.free & left.free]
        places = neighbours if neighbours and rng.random() < 0.9 else range(len(parts))
        right = parts.pop(pick(rng, places))
        if right.subtrahend and rng.random() < 0.7:
            return Part(f"({left.text} - {right.subtrahend})", left.free | right.free)
        return Part(self.semiring.product.format(left.text, right.text), left.free | right.free)

    def wrap(self, part, chance):
        """Applies each operation that may come next with the given chance; may name the result."""
        rng, (text, free, _) = self.rng, part
        if self.divisor in free and rng.random() < chance:
            text, self.divisor = f"({text} / d[{self.divisor}])", ""
        if self.condition in free and rng.random() < chance:
            text = conditioned(self.semiring, text, self.condition, flipped=rng.random() < 0.6)
            self.condition = ""
        if self.negated and rng.random() < chance:
            text, self.negated = f"(-{text})", False
        needed = {self.kept, self.condition, self.divisor}.union(*(p.free for p in self.parts))
        bound = [str(k) for k in rng.permutation(sorted(free - needed)) if rng.random() < chance]
        cut = rng.integers(len(bound) + 1)
        text = reduced(self.semiring, reduced(self.semiring, text, bound[:cut]), bound[cut:])
        free -= set(bound)
        if chance < 1 and len(free) <= 3 and rng.random() < chance / 2:
            name = access(f"t{len(self.definitions)}", sorted(free))
            self.definitions.append(f"{name} = {text}")
            text = name
        return part if text == part.text else Part(text, free)


@lru_cache(maxsize=1)
def draw_spellings(number):
    """Gives a contraction, its flat text, another text, and the index dtype for the other."""
    rng = np.random.default_rng([0, number])
    contraction = draw_contraction(rng)
    flat = respelled = spell_flat(contraction)
    while respelled == flat:
        respelled = Respeller(contraction, rng).spell()
    return contraction, flat, respelled, pick(rng, [np.int32, np.int64])


class Entries(NamedTuple):
    """A matrix, as the coordinates and values of its entries."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def transposed(self):
        return Entries(self.columns, self.rows, self.values)


def extent(index):
    return THIN if index == THIN_INDEX else N


def draw_values(rng, dtype, size, signed):
    """Integers are small, so that no product wraps around in any spelling."""
    if dtype.kind == "b":
        return rng.random(size) < pick(rng, [0.1, 0.5, 1])
    values = rng.integers(1, 6, size) if dtype.kind == "i" else rng.random(size) + 0.5
    return (values * rng.choice([-1, 1], size) if signed else values).astype(dtype)


def draw_operands(contraction, rng, signed):
    """Gives arrays, and Entries for the sparse matrices."""
    dtype, operands = contraction.dtype, {}
    for name, indices, _ in contraction.factors:
        if pattern := contraction.patterns.get(name):
            values = draw_values(rng, dtype, len(pattern.rows), signed)
            operands[name] = Entries(pattern.rows, pattern.columns, values)
        else:
            operands[name] = draw_values(rng, dtype, tuple(map(extent, indices)), signed)
    if contraction.condition:
        operands["m"] = rng.integers(2, size=N).astype(float)
    if contraction.divisor:
        operands["d"] = draw_values(rng, dtype, N, signed)
    return operands


def contract_stepwise(contraction, operands, convert=np.asarray):
    """Gives the value in 64 bits, with `convert` applied to every factor's values."""
    semiring = contraction.semiring
    add, times, zero = semiring.add, semiring.times, semiring.zero
    wide = {"b": np.bool_, "i": np.int64, "f": np.float64}[contraction.dtype.kind]
    one = {np.add: 0, np.maximum: -np.inf}.get(times, 1)
    weights = {k: np.full(extent(k), one, wide) for f in contraction.factors for k in f.indices}
    matrices = {}  # by their two indices
    for name, indices, subtracted in contraction.factors:
        held = operands[name]
        if len(indices) == 1:
            weights[indices] = times(weights[indices], convert(-held if subtracted else held))
            continue
        if not isinstance(held, Entries):
            held = Entries(*np.indices(held.shape).reshape(2, -1), held.ravel())
        matrices[indices] = held._replace(values=convert(held.values).astype(wide))
    if index := contraction.divisor:
        weights[index] = weights[index] / convert(operands["d"])
    if index := contraction.condition:
        weights[index] = np.where(operands["m"] > 0, weights[index], zero)

    def take(indices):
        if indices in matrices:
            return matrices.pop(indices)
        return matrices.pop(indices[::-1]).transposed()

    def take_dense(indices):
        entries, dense = take(indices), np.full((N, N), zero, wide)
        dense[entries.rows, entries.columns] = entries.values
        return dense

    def gather(index):
        """Gives the weights of an index times the sum of each branch that leaves it."""
        total = weights[index]
        for other in weights:
            if index + other in matrices or other + index in matrices:
                rows, columns, values = take(index + other)
                branch = np.full(extent(index), zero, wide)
                add.at(branch, rows, times(values, gather(other)[columns]))
                total = times(total, branch)
        return total

    if contraction.masked:  # summing over j at the mask's entries leaves a tree
        rows, columns, values = take("ik")
        paths = times(times(take_dense("ij"), weights["j"])[rows], take_dense("kj")[columns])
        matrices["ik"] = Entries(rows, columns, times(values, add.reduce(paths, axis=1)))
    total = gather(contraction.kept) if contraction.kept else add.reduce(gather("i"))
    return -total if contraction.negated else total


def tolerance(contraction, operands):
    """Gives 100 roundings of the terms' magnitudes, or 0 where nothing is rounded."""
    semiring = contraction.semiring
    if contraction.dtype.kind != "f" or semiring is MIN_MAX:
        return 0
    if semiring.times is np.add:
        magnitude = 1.5 * len(contraction.factors)  # no value is larger than 1.5
    else:
        magnitude = abs(contract_stepwise(contraction, operands, convert=np.abs))
    return 100 * np.finfo(contraction.dtype).eps / 2 * magnitude


def compute_counting_lanes(text, operands):
    """Gives the dense result and the lanes visited. A plan that is far too dear raises instead.

    A copy of an operand visits each entry outside the driver, and so counts a lane for each.
    """
    before, copied, convert = lanes_visited(), [], execution.convert_shown

    def convert_counting(storage, *arguments):
        copied.append(len(storage.values))
        return convert(storage, *arguments)

    with (
        override(threads=1, overhead=OVERHEAD, max_bytes=2**29),
        mock.patch.object(execution, "convert_shown", convert_counting),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("error", co.DenseCostWarning)
        result = co.compute(text, **operands)
    lanes = lanes_visited() - before + sum(copied)
    return result.toarray() if isinstance(result, co.Tensor) else np.asarray(result), lanes


class Case:
    def __init__(self, seed):
        spellings = draw_spellings(seed // SEEDS_PER_TEXT)
        self.contraction, self.flat, self.respelled, self.index_dtype = spellings
        self.signed = seed % 2 == 1 and self.contraction.semiring not in (ANY_AND, MAX_TIMES)
        rng = np.random.default_rng([1, seed])
        self.operands = draw_operands(self.contraction, rng, self.signed)

    def __str__(self):
        lines = [f"flat: {self.flat}", f"with {self.index_dtype.__name__}: {self.respelled}"]
        for name, held in self.operands.items():
            if pattern := self.contraction.patterns.get(name):
                kind = f"{pattern.format} {'with' if pattern.has_hub else 'without'} a hub"
                lines.append(f"  {name}: {kind}, entries {summarize(held.values)}")
            else:
                lines.append(f"  {name}: {summarize(held)}")
        return "\n".join(lines)

    def keywords(self, index_dtype):
        """Gives the operands as `co.compute` takes them."""
        keywords, fill = dict(self.operands), self.contraction.semiring.zero
        for name, pattern in self.contraction.patterns.items():
            held = self.operands[name]
            major, minor, values = held if pattern.format == "csr" else held.transposed()
            order = np.argsort(major * N + minor)
            starts = np.searchsorted(major[order], np.arange(N + 1))
            matrix = getattr(sp, f"{pattern.format}_array")(
                (values[order], minor[order].astype(index_dtype), starts.astype(index_dtype)),
                shape=(N, N),
            )
            assert matrix.indices.dtype == index_dtype
            keywords[name] = co.astensor(matrix, fill_value=fill)
        return keywords

    def check(self):
        expected = contract_stepwise(self.contraction, self.operands)
        allowed = tolerance(self.contraction, self.operands)
        dtype = np.int64 if self.contraction.dtype.kind == "i" else self.contraction.dtype
        counts = []
        for text, index_dtype in (self.flat, np.int32), (self.respelled, self.index_dtype):
            found, lanes = compute_counting_lanes(text, self.keywords(index_dtype))
            assert (found.dtype, found.shape) == (dtype, expected.shape), f"{found!r} from {text}"
            right = found == expected
            if np.any(allowed):
                with np.errstate(invalid="ignore"):
                    right |= abs(found - expected) <= allowed
            assert right.all(), f"{found[~right][:3]}, not {expected[~right][:3]}, from {text}"
            counts.append(lanes)
        # A vector that is subtracted along a path is a negative addend, which others can cancel.
        is_signed = self.signed or any(factor.subtracted for factor in self.contraction.factors)
        ratio = SIGNED_LANE_RATIO if is_signed else LANE_RATIO
        assert max(counts) <= ratio * min(counts), f"lanes {counts} differ over {ratio} times"
        if not self.contraction.masked:  # any other can be contracted in linear time
            patterns, factors = self.contraction.patterns, self.contraction.factors
            n_entries = sum(len(patterns[f.name].rows) for f in factors if f.name in patterns)
            assert min(counts) <= LANES_PER_ENTRY * n_entries, f"lanes {counts} are not linear"
