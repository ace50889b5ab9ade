"""Times conversions between formats, and validation, beside SciPy's."""

import os
from argparse import Namespace
from collections.abc import Callable

import numpy as np
from scipy.sparse import coo_array, csr_array

import coiterate as co
from bench import inputs, options
from bench.measure import Call, check, geometric_mean, least_times, show

SOURCES = inputs.GENERATED["matrix"]
THREADS = os.cpu_count() or 1

Pair = Callable[[inputs.Input], tuple[Call, Call]]


def threaded(call: Call) -> Call:
    def run() -> object:
        with co.config(threads=THREADS):
            return call()

    return run


def race(name: str, pair: Pair, goal: float, arguments: Namespace) -> None:
    ratios = []
    for source in SOURCES:
        ours, theirs = pair(inputs.Input(source, "matrix", arguments.scale))
        check(ours(), theirs())
        calls = {"one": ours, "all": threaded(ours), "scipy": theirs}
        times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
        one, every, scipy = (1e3 * times[key] for key in calls)
        print(f"  {source:10}{one:8.1f} ms, on {THREADS} threads{every:7.1f}, SciPy{scipy:7.1f}")
        ratios.append(one / scipy)
    show(f"{name} ÷ SciPy", geometric_mean(ratios), "", goal)


def between(source_format: str, target_format: str) -> Pair:
    def pair(source: inputs.Input) -> tuple[Call, Call]:
        matrix = inputs.matrix(source).asformat(source_format)
        tensor = co.astensor(matrix)
        return lambda: tensor.asformat(target_format), lambda: matrix.asformat(target_format, True)

    return pair


def transpose(arguments: Namespace) -> None:
    race("CSR to CSC", between("csr", "csc"), 0.5, arguments)


def build(arguments: Namespace) -> None:
    def pair(source: inputs.Input) -> tuple[Call, Call]:
        coords, values, shape = inputs.shuffled(source)
        return (
            lambda: co.from_coords(coords, values, shape, "csr"),
            lambda: coo_array((values, tuple(coords)), shape=shape).tocsr(),
        )

    race("from_coords to CSR", pair, 0.5, arguments)


def coo(arguments: Namespace) -> None:
    for formats in (("csr", "coo"), ("coo", "csr"), ("coo", "csc")):
        race(" to ".join(formats).upper(), between(*formats), 1, arguments)


def validate(arguments: Namespace) -> None:
    def pair(source: inputs.Input) -> tuple[Call, Call]:
        A = inputs.matrix(source)

        def checked() -> csr_array:
            fresh = csr_array((A.data, A.indices, A.indptr), shape=A.shape)
            fresh.check_format(full_check=True)
            assert fresh.has_canonical_format
            return fresh

        return lambda: co.astensor(A), checked

    race("validating CSR", pair, 0.5, arguments)


def hypersparse(arguments: Namespace) -> None:
    """Formats that SciPy lacks: the time an entry, which should hardly depend on the shape."""
    n = round(2_000_000 * arguments.scale)
    rng = np.random.default_rng(7)
    for shape in ((10**5,) * 2, (10**9,) * 2, (3000,) * 3, (2**40,) * 3):
        coords, values = rng.integers(shape[0], size=(len(shape), n)), inputs.dense(n)
        listed = co.from_coords(coords, values, shape)
        tree = listed.asformat("csf")
        calls = {
            "from_coords": lambda c=coords, v=values, s=shape: co.from_coords(c, v, s),
            "COO to CSF": lambda t=listed: t.asformat("csf"),
            "CSF to COO": lambda t=tree: t.asformat("coo"),
            "CSF transposed": lambda t=tree: t.T.asformat("csf"),
        }
        times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
        figures = ", ".join(f"{name} {1e9 * time / n:.1f}" for name, time in times.items())
        print(f"{shape[0]:.0e}^{len(shape)}, ns an entry: {figures}")


if __name__ == "__main__":
    options.run_checks(__doc__, transpose, build, coo, validate, hypersparse)
