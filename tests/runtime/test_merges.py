import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sketches import Sketch, compress

from coiterate._runtime.sinks.assembly import Assembly
from coiterate.planner.program import loops as p


def join(sketch, sides, columns, extent, union, side):
    """The join's rows, with one side's values and 0 for its gaps."""
    n_rows, dtype = len(sides[0]), sides[0].dtype
    rows = sketch.universal(sketch.root, n_rows)
    row = sketch.linear(rows, scale=1)
    streams = []
    for dense in sides:
        [(positions, coordinates)] = compress(dense != 0, 1)
        walk = sketch.walk(row, (positions, columns[coordinates]), dense[dense != 0], extent)
        streams.append(p.Values(walk.values))
    fills = (sketch.constant(0, dtype),) * 2
    loop = p.Loop("j", rows, p.Join(*streams, union, sketch.size(extent), (dtype, dtype), fills))
    sizes = sketch.size(n_rows), sketch.size(extent)
    sink = p.Assemble((rows, loop), 1, row, p.Payload(loop, dtype, side), sizes)
    result = Assembly(sketch.control, n_rows, 1, dtype, sketch.wide, 2**31 - 1, 0, False)
    return sketch.run(sink, result).finish()


def check_join(rng, stored, columns, extent, union):
    dtype = rng.choice(list("bhfdD"))
    sides = [(rng.integers(1, 100, pattern.shape) * pattern).astype(dtype) for pattern in stored]
    kept = stored[0] | stored[1] if union else stored[0] & stored[1]
    [expected] = compress(kept, 1)
    for side in range(2):
        sketch = Sketch(int(rng.choice([5, 67, 2048])), wide=extent >= 2**31 or rng.random() < 0.3)
        [level], values = join(sketch, sides, columns, extent, union, side)
        assert_array_equal(level[0], expected[0])
        assert_array_equal(level[1], columns[expected[1]])
        assert_array_equal(values, sides[side][kept])


@pytest.mark.parametrize("union", [True, False])
def test_joins_of_random_patterns(union):
    for seed in range(400):
        rng = np.random.default_rng(seed)
        shape = [(1, 3000), (700, 4), (60, 60), (5, 9), (200, 17)][seed % 5]
        bits = int(rng.choice([12, 20, 26, 28, 29, 30, 31, 40]))
        extent = 2**bits - 1
        columns = np.sort(rng.choice(extent - 1, shape[1], replace=False))
        columns[0], columns[-1] = 0, extent - 1
        stored = [rng.random(shape) < rng.choice([0, 0.01, 0.3, 0.6, 1]) for _ in range(2)]
        if seed % 7 == 0:
            stored[1] = stored[0] ^ (rng.random(shape) < 0.002)
        check_join(rng, stored, columns, extent, union)


@pytest.mark.parametrize("union", [True, False])
def test_joins_of_bands_with_flaws(union):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        rows = np.arange(200)[:, None]
        steps = rng.integers(-1, 3, 2) if seed % 4 == 0 else [rng.integers(-1, 3)] * 2
        stored = np.zeros((2, 200, 610), bool)
        for pattern, step in zip(stored, steps, strict=True):
            pattern[rows, 200 + step * rows + rng.integers(6, size=rng.integers(1, 6))] = True
        if seed % 5 == 0:
            stored[1] = stored[0]
        for side, row in rng.integers([2, 200], size=(rng.integers(8), 2)):
            fiber = stored[side, row]
            fiber[np.flatnonzero(fiber)[-1:]] = False
            fiber[609] = rng.integers(2)
        check_join(rng, stored, np.arange(610), 610, union)
