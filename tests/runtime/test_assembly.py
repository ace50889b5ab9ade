import itertools
import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sketches import Sketch, compress

import coiterate as co
from coiterate._runtime.base.memory import fail_allocation
from coiterate._runtime.sinks.assembly import Assembly, NarrowOverflow
from coiterate.base.settings import override
from coiterate.planner.program import loops as p


def assemble(sketch, values, visited, kept, n_dense, *, threads=1, n_tasks=1, limit=2**31 - 1):
    """Stores `values` where `kept`, from loops over `visited`, or over everything if it is None."""
    loops, flat, position = [], None, sketch.linear(sketch.root)
    prefix = position
    for level, extent in enumerate(values.shape):
        if visited is None:
            loops.append(sketch.universal(loops[-1] if loops else sketch.root, extent))
        else:
            walk = sketch.walk(position, compress(visited, 0)[level], extent=extent)
            position = walk.position
            loops.append(walk.loop)
        flat = sketch.linear(loops[-1], flat and sketch.times(flat, extent), 1)
        if level == n_dense - 1:
            prefix = flat
    present = sketch.load(sketch.where(flat, kept), values.ravel())
    sink = p.Assemble(tuple(loops), n_dense, prefix, present, tuple(map(sketch.size, values.shape)))
    n_prefix, n_compressed = math.prod(values.shape[:n_dense]), values.ndim - n_dense
    wide = sketch.wide != (sketch.capacity == 3)  # the loops' width need not be the result's
    result = Assembly(
        sketch.control, n_prefix, n_compressed, values.dtype, wide, limit, 0, threads > 1
    )
    cuts = tuple(np.linspace(0, values.shape[0], n_tasks + 1).astype(int).tolist())
    levels, stored = sketch.run(sink, result, cuts, threads).finish()
    assert {array.itemsize for array in itertools.chain(*levels)} == {8 if wide else 4}
    return levels, stored


def check(result, values, stored, n_dense):
    for found, expected in zip(result[0], compress(stored, n_dense), strict=True):
        assert_array_equal(found[0], expected[0])
        assert_array_equal(found[1], expected[1])
    assert_array_equal(result[1], values[stored], strict=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_levels_hold_what_is_present_and_nothing_else(threads):
    for seed in range(400):
        rng = np.random.default_rng(seed)
        shape = tuple(rng.integers(0 if seed % 9 == 0 else 1, 9, rng.integers(1, 5)))
        values = rng.uniform(1, 99, shape).astype(rng.choice(list("?befdDG")))
        kept = rng.random(shape) < rng.choice([0, 0.03, 0.4, 1])
        visited = rng.random(shape) < rng.choice([0.05, 0.5]) if seed % 2 else None
        n_dense = int(rng.integers(len(shape)))
        sketch = Sketch(int(rng.choice([2, 3, 7, 100, 2048])), wide=seed % 3 == 0)
        n_tasks = rng.integers(1, 7)
        result = assemble(sketch, values, visited, kept, n_dense, threads=threads, n_tasks=n_tasks)
        check(result, values, kept if visited is None else kept & visited, n_dense)


def large():
    rng = np.random.default_rng(0)
    values = rng.random((300, 20, 100))
    return values, (values < 0.3) & (rng.random((300, 1, 1)) < 0.7)


@pytest.mark.parametrize("n_dense", [0, 1, 2])
@pytest.mark.parametrize("n_tasks", [5, 200])
def test_threads_that_overlap_while_the_result_grows(n_dense, n_tasks):
    values, kept = large()
    result = assemble(Sketch(64), values, None, kept, n_dense, threads=4, n_tasks=n_tasks)
    check(result, values, kept, n_dense)


@pytest.mark.parametrize("threads", [1, 4])
def test_limits_raise_on_whichever_thread_meets_them(threads):
    values, kept = large()
    run = {"threads": threads, "n_tasks": 50}
    check(assemble(Sketch(64), values, None, kept, 1, limit=kept.sum(), **run), values, kept, 1)
    for limit in (10, kept.sum() // 2, kept.sum() - 1):
        with pytest.raises(NarrowOverflow):
            assemble(Sketch(64), values, None, kept, 1, limit=limit, **run)
    with pytest.raises(MemoryError, match="max_bytes"):
        assemble(Sketch(64, max_bytes=500_000), values, None, kept, 1, **run)


def test_a_failed_allocation_ends_every_thread():
    values, kept = large()
    for number in range(1, 30):
        fail_allocation(number)
        try:
            with pytest.raises(MemoryError):
                assemble(Sketch(64), values, None, kept, 1, threads=3, n_tasks=50)
        finally:
            fail_allocation(0)


def test_an_interrupt_reaches_a_thread_that_waits_for_its_turn():
    def interrupt():
        if threading.get_ident() not in busy:
            if busy:
                raise KeyboardInterrupt
            busy.append(threading.get_ident())

    # The first task never ends and stores nothing; the second has no lanes at all.
    sketch, busy, dtype = Sketch(), [], np.dtype(float)
    loop = sketch.universal(sketch.root, 2**60)
    sketch.wide, sketch.control.on_poll = True, interrupt
    absent = p.Broadcast(loop, dtype, sketch.constant(0, dtype), False)
    sink = p.Assemble((loop,), 0, sketch.linear(sketch.root), absent, (sketch.size(2**60),))
    result = Assembly(sketch.control, 1, 1, dtype, True, 0, 0, True)
    with pytest.raises(KeyboardInterrupt):
        sketch.run(sink, result, (0, 2**60, 2**60), threads=2)


@pytest.mark.parametrize("n_dense", [0, 1])
@pytest.mark.parametrize("walks_rows", [False, True])
@pytest.mark.parametrize("shape", [(3, 5), (4, 4), (4, 1)])
def test_a_coordinate_outside_its_level_is_refused(shape, walks_rows, n_dense):
    sketch, stored = Sketch(), np.ones((4, min(shape[1] + 1, 5)), bool)
    if walks_rows:
        rows = sketch.walk(sketch.linear(sketch.root), compress(stored, 0)[0]).loop
    else:
        rows = sketch.universal(sketch.root, 4)
    row = sketch.linear(rows, scale=1)
    walk = sketch.walk(row, compress(stored, 1)[0])
    sizes = tuple(map(sketch.size, shape))
    sink = p.Assemble((rows, walk.loop), n_dense, row, walk.values, sizes)
    n_prefix = shape[0] if n_dense else 1
    result = Assembly(sketch.control, n_prefix, 2 - n_dense, np.dtype(float), False, 99, 0, False)
    with pytest.raises(RuntimeError, match=r"coordinate (\d) to a level of size \1"):
        sketch.run(sink, result)


def test_an_estimate_past_the_limit_is_only_an_estimate():
    control = Sketch(max_bytes=1000).control
    levels, values = Assembly(control, 3, 1, np.dtype(float), True, 0, 10**30, False).finish()
    assert levels[0][0].tolist() == [0, 0, 0, 0]
    assert len(values) == 0


def test_rows_that_repeat_a_stored_number():
    x, extents = np.array([3.0, 1]), {"i": 2, "r": 3}
    with override(overhead=0.1, forces_rewrites=True):
        found = co.compute(
            "t[i,r] = logsumexp(j, 400 * x[j])", x=x, **extents, t="compressed,dense"
        )
    assert_array_equal(found.toarray(), np.full((2, 3), 1200))
