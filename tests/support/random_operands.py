"""Random operands, each as the code that builds it and the dense array that it stands for."""

import math
from dataclasses import dataclass, field

import numpy as np
import random_formats as formats

COMMON_DTYPES = ["float64"] * 6 + ["float32"] * 2 + ["int64", "int32", "complex128", "bool"]
RARE_DTYPES = [
    "int8",
    "int16",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "complex64",
    "longdouble",
    "clongdouble",
]
DENSITIES = [0, 0.02, 0.1, 0.2, 0.3, 0.3, 0.5, 0.5, 0.5, 0.7, 0.7, 0.9, 1]


@dataclass
class Operand:
    name: str
    dense: object  # the fill is at absent entries; a Python number if weakly typed
    code: str = ""
    arrays: dict = field(default_factory=dict)  # the variables that the code reads
    stored: np.ndarray | None = None  # None if nothing can be absent
    fill: object = 0
    layout: tuple | None = ()  # () if dense; None where a view leaves the format open

    def variable(self, role, array):
        self.arrays[f"{self.name}_{role}"] = array
        return f"{self.name}_{role}"


class Operands:
    """Draws the operands of one case. Values are small and exact, so that sums are too."""

    def __init__(self, rng, tier):
        self.rng, self.tier = rng, tier
        self.random = np.random.default_rng(rng.getrandbits(64))
        self.dtypes = COMMON_DTYPES + RARE_DTYPES * (tier >= "c" and rng.random() < 0.5)
        self.usual_dtype = rng.choice(self.dtypes)
        self.usual_width = rng.choice(["int32", "int32", "int64"])
        self.odd_dtypes = rng.choice([0, 0, 0.5] if tier < "c" else [0, 0.3, 1])
        self.non_finite = tier >= "c" and rng.random() < 0.3
        self.fills = tier >= "c" and rng.random() < 0.4
        self.exotic = 0 if tier == "a" else rng.choice([0.3, 0.8] if tier == "b" else [0, 0.2, 0.6])
        self.sparse_share = rng.choice([0.5, 0.7, 0.7, 1])

    def chance(self, probability):
        return self.rng.random() < probability

    def dtype(self):
        return np.dtype(
            self.rng.choice(self.dtypes) if self.chance(self.odd_dtypes) else self.usual_dtype
        )

    def values(self, shape, dtype):
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.8)
        if dtype.kind in "iu" and self.tier >= "c" and self.chance(0.15):
            limits = np.iinfo(dtype)  # to wrap around
            return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        low = 0 if dtype.kind == "u" or self.chance(0.2) else -3
        values = self.random.integers(low, 5, shape).astype(dtype)
        if dtype.kind == "c":
            values.imag = self.random.integers(-2, 3, shape)
        if dtype.kind in "fc" and self.chance(0.25):
            values /= 2
        if dtype.kind == "f" and self.non_finite and self.chance(0.6):
            values[self.random.random(shape) < 0.15] = self.rng.choice([np.inf, -np.inf, np.nan])
        return values

    def fill(self, dtype):
        if not (self.fills and self.chance(0.6)):
            return 0
        infinite = [math.inf, math.inf, -math.inf, math.nan]
        choices = {
            "b": [True],
            "u": [1, 3],
            "i": [1, -1, 2],
            "c": [1, 1j],
            "f": [1, -0.5, *infinite],
        }
        return self.rng.choice(choices[dtype.kind])

    def pattern(self, shape):
        density = self.rng.choice(DENSITIES)
        if self.chance(0.3):  # skewed: empty fibers beside full ones
            axis = self.rng.randrange(len(shape))
            along = [size if n == axis else 1 for n, size in enumerate(shape)]
            density = self.random.choice([0, 0, density, 1], along)
        return self.random.random(shape) < density

    def scalar(self, name):
        if self.chance(0.6):
            number = self.rng.choice([2, 3, -1, 0, 1, 0.5, -1.5, 2.0, 0.0, True, 1j])
            return Operand(name, number, repr(number))
        value = self.values((), self.dtype())
        operand = Operand(name, value)
        operand.code = operand.variable("values", value) + self.rng.choice(["", "[()]"])
        return operand

    def tensor(self, name, shape):
        views = []
        while len(views) < 3 and self.chance(self.exotic / 2):
            shape, view = self.view_onto(shape)
            views.append(view)
        sparse = self.chance(self.sparse_share * (0.6 if len(shape) == 1 else 1))
        operand = (self.sparse if sparse else self.array)(name, shape, self.dtype())
        if views and not operand.code.startswith("co."):
            operand.code = f"co.astensor({operand.code})"
        for view, argument in reversed(views):
            view(operand, argument)
        return operand

    def array(self, name, shape, dtype):
        return self.holding(name, self.values(shape, dtype))

    def holding(self, name, values):
        """A NumPy array of these values, with any strides."""
        operand = Operand(name, values)
        strides = [
            "np.asfortranarray({})",
            "np.repeat({}, 2, -1)[..., ::2]",
            "{}[::-1].copy()[::-1]",
        ]
        template = self.rng.choice(strides) if values.ndim and self.chance(0.3) else "{}"
        operand.code = template.format(operand.variable("values", operand.dense))
        return operand

    def index_array(self, name, shape, low, high, reached):
        """A dense operand of integers from `low` up to `high`, and nonsense where not `reached`."""
        dtypes = ["int64", "int64", "int32", "int16"] + ["uint32", "uint64"] * (low >= 0)
        dtype = self.rng.choice(dtypes + ["int8"] * (high < 128))
        values = self.random.integers(low, high, shape).astype(dtype)
        values = np.sort(values) if self.chance(0.2) else values
        spoiled = np.full_like(values, self.rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max]))
        spoiled[reached] = values[reached]
        operand = self.holding(name, spoiled)
        if self.chance(0.1):
            operand.code = f"co.astensor({operand.code})"
        return operand

    def target(self, name, shape, dtype, fill=None, including=False):
        """A sparse Tensor to write into, with an entry at least where `including` is true."""
        operand = self.sparse(name, shape, dtype, fill, including, may_repeat=False)
        while operand.stored is None and "floordiv" in operand.code:  # unlike arrays, keep a fill
            operand = self.sparse(name, shape, dtype, fill, including, may_repeat=False)
        if not operand.code.startswith("co."):
            operand.code = f"co.astensor({operand.code})"
        return operand

    def sparse(self, name, shape, dtype, fill=None, including=False, may_repeat=True):
        layout = formats.draw_layout(self.rng, shape, self.chance(self.exotic))
        while layout[-1].structured and np.any(including):
            layout = formats.draw_layout(self.rng, shape, True)
        fill = (self.fill(dtype) if fill is None else fill) if formats.n_carrying(layout) else 0
        if layout[-1].structured:
            stored = formats.full_groups(self.random, layout, shape)
        else:
            stored = formats.slots(layout, self.pattern(shape) | including)
        dense = self.values(shape, dtype)
        dense[~stored] = fill
        operand = Operand(name, dense, stored=stored, fill=fill, layout=layout)
        coords, values = np.array(np.nonzero(stored)), dense[stored]
        kind = scipy_kind(layout) if dtype != np.float16 else None
        options = f", fill_value={fill!r})" if fill != 0 else ")"
        if kind and self.chance(0.5):
            code = self.from_scipy(operand, kind, coords, values, may_repeat)
            operand.code = f"co.astensor({code}{options}" if fill != 0 or self.chance(0.2) else code
        elif layout[0].type == "batch" or self.chance(0.25):
            operand.code = self.from_coords(operand, coords, values) + options
        else:
            operand.code = self.from_levels(operand, coords, values, may_repeat) + options
        if not formats.n_carrying(layout):
            operand.stored, operand.layout = None, ()
        return operand

    def with_duplicates(self, coords, values):
        """The same entries, with some split in two."""
        split = self.random.random(len(values)) < 0.3
        parts = values[split] if values.dtype == bool else np.ones_like(values[split])
        values = values.copy()
        if values.dtype != bool:
            values[split] -= parts
        return np.hstack([coords, coords[:, split]]), np.concatenate([values, parts])

    def indices(self, operand, role, array, width):
        return "None" if array is None else operand.variable(role, array.astype(width))

    def width(self):
        return self.rng.choice(["int32", "int64"]) if self.chance(0.2) else self.usual_width

    def from_coords(self, operand, coords, values):
        return (
            f"co.from_coords({self.indices(operand, 'coords', coords, self.width())}, "
            f"{operand.variable('values', values)}, {operand.dense.shape}, "
            f"{formats.spell(operand.layout)!r}"
        )

    def from_levels(self, operand, coords, values, may_repeat):
        layout, shape, width = operand.layout, operand.dense.shape, self.width()
        if may_repeat and "nonunique" in layout[-1].properties:
            coords, values = self.with_duplicates(coords, values)
        levels, values = formats.encode(self.random, layout, shape, coords, values)
        pairs = ", ".join(
            f"({self.indices(operand, f'positions{n}', positions, width)}, "
            f"{self.indices(operand, f'coordinates{n}', coordinates, width)})"
            for n, (positions, coordinates) in enumerate(levels)
        )
        values = operand.variable("values", values)
        return f"co.from_levels({formats.spell(layout)!r}, {shape}, [{pairs}], {values}"

    def from_scipy(self, operand, kind, coords, values, may_repeat):
        layout, shape, width = list(operand.layout), operand.dense.shape, self.width()
        if self.chance(self.exotic):
            faults = self.rng.choice([("nonordered",), ("nonunique",), ("nonunique", "nonordered")])
            if may_repeat and kind != "bsr" and "nonunique" in faults:
                coords, values = self.with_duplicates(coords, values)
                layout[1] = layout[1]._replace(properties=("nonunique",))
            if "nonordered" in faults:
                n = 0 if kind == "coo" else 1
                layout[n] = layout[n]._replace(properties=(*layout[n].properties, "nonordered"))
        levels, values = formats.encode(self.random, layout, shape, coords, values)
        if kind == "bsr":
            values = values.reshape(-1, layout[2].mod, layout[3].mod)
        indices = self.indices(operand, "indices", levels[1][1], width)
        if kind == "coo":
            structure = f"({self.indices(operand, 'rows', levels[0][1], width)}, {indices})"
        else:
            structure = f"{indices}, {self.indices(operand, 'indptr', levels[1][0], width)}"
        family = "matrix" if self.chance(0.15) else "array"
        return (
            f"sp.{kind}_{family}(({operand.variable('data', values)}, {structure}), shape={shape})"
        )

    def view_onto(self, shape):
        """A view that has this shape, and the shape of what it views."""
        rng, rank = self.rng, len(shape)
        small = math.prod(size + 1 for size in shape) < 300
        kind = rng.choice(["slice", "slice", "pad", "pad", "transpose"])
        if kind == "transpose":
            axes = tuple(rng.sample(range(rank), rank))
            return tuple(shape[axes.index(d)] for d in range(rank)), (transpose, axes)
        if kind == "pad":
            widths = []
            for size in shape:
                before = rng.randint(0, min(size // 2, 2))
                widths.append((before, rng.randint(0, min(size - before, 2))))
            return tuple(n - sum(w) for n, w in zip(shape, widths, strict=True)), (pad, widths)
        parts = [self.slice_of_length(size, small) for size in shape]
        if small and rank < 4 and self.chance(0.25):
            size = rng.randint(1, 3)
            parts.insert(rng.randint(0, rank), (size, rng.randrange(-size, size)))
        sizes, key = zip(*parts, strict=True)
        return sizes, (take, key)

    def slice_of_length(self, length, small):
        if self.chance(0.3):
            return length, slice(None)
        step = self.rng.choice([1, 1, 2, 3, -1, -2] if small else [1, 1, -1])
        low = self.rng.randint(0, 2)
        end = low + max((length - 1) * abs(step) + 1, 0)
        size = end + self.rng.randint(0, 2)
        if step > 0 or not length:
            return size, slice(low, end, step)
        return size, slice(end - 1, low - 1 if low else None, step)


def scipy_kind(layout):
    if len(layout) == 4 and layout[3].mod and layout == formats.bsr(layout[2].mod, layout[3].mod):
        return "bsr"
    return {formats.CSR: "csr", formats.CSC: "csc", formats.coo(2): "coo"}.get(layout)


def transpose(operand, axes):
    operand.code += f".transpose({axes})"
    operand.dense = operand.dense.transpose(axes)
    if operand.stored is not None:
        operand.stored = operand.stored.transpose(axes)
    if operand.layout:
        relabelled = (lv._replace(dimension=axes.index(lv.dimension)) for lv in operand.layout)
        operand.layout = tuple(relabelled)


def pad(operand, widths):
    operand.code = f"co.pad({operand.code}, {widths})"
    if operand.stored is None:
        operand.stored, operand.layout = np.ones(operand.dense.shape, bool), None
    operand.dense = np.pad(operand.dense, widths, constant_values=operand.fill)
    operand.stored = np.pad(operand.stored, widths)


def take(operand, key):
    def spelled(item):
        if not isinstance(item, slice):
            return str(item)
        return ":".join("" if n is None else str(n) for n in (item.start, item.stop, item.step))

    operand.code += f"[{', '.join(map(spelled, key))}]"
    if operand.layout and not all(isinstance(item, slice) for item in key):
        operand.layout = None
    operand.dense = operand.dense[key]
    if operand.stored is not None:
        operand.stored = operand.stored[key]
