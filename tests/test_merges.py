import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sketches import Sketch, compress

from coiterate._runtime.assembly import Assembly
from coiterate.planner import program as p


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
    sink = p.Assemble((rows, loop), 1, row, p.Payload(loop, dtype, side))
    result = Assembly(sketch.control, n_rows, 1, dtype, sketch.wide, 2**31 - 1, 0, False)
    return sketch.run(sink, result).finish()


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
        dtype = rng.choice(list("bhfdD"))
        sides = [(rng.integers(1, 100, shape) * pattern).astype(dtype) for pattern in stored]
        kept = stored[0] | stored[1] if union else stored[0] & stored[1]
        [expected] = compress(kept, 1)
        for side in range(2):
            sketch = Sketch(int(rng.choice([5, 67, 2048])), wide=bits > 31 or seed % 3 == 0)
            [level], values = join(sketch, sides, columns, extent, union, side)
            assert_array_equal(level[0], expected[0])
            assert_array_equal(level[1], columns[expected[1]])
            assert_array_equal(values, sides[side][kept])


def test_the_portable_kernels_give_the_same():
    code = "from test_merges import test_joins_of_random_patterns as test; test(True); test(False)"
    environment = {**os.environ, "COITERATE_PORTABLE": "1"}
    folder = os.path.dirname(__file__)
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=folder, check=True)
