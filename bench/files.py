"""Times loading large files against the plain library calls, which check less."""

import os
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

import coiterate as co
from bench import inputs, options
from bench.measure import Call, check, least_times, show

N_ENTRIES = 10_000_000
GOAL = 1.5


def saved(name: str, make: Callable[[], Any]) -> Path:
    path = inputs.CACHE / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        co.save(path, make())
    return path


def race(path: Path, ours: Call, plain: Call, plain_name: str, arguments: Namespace) -> None:
    with co.config(threads=os.cpu_count()):  # mmread always takes every CPU
        check(ours(), plain(), 0)
        calls = {"ours": ours, "plain": plain}
        times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
    label = f"{path.name}, {times['ours']:.2f} s ÷ {plain_name}, {times['plain']:.2f} s"
    show(label, times["ours"] / times["plain"], "", GOAL)


def mtx(arguments: Namespace) -> None:
    """Listed by columns, as the SuiteSparse collection's files are."""
    n = round(N_ENTRIES * arguments.scale)
    path = saved(f"{n}.mtx", lambda: inputs.uniform(n // 20).T)
    ours, plain = lambda: co.load(path, "csr"), lambda: scipy.io.mmread(path).tocsr()
    race(path, ours, plain, "mmread and tocsr", arguments)


def tns(arguments: Namespace) -> None:
    n = round(N_ENTRIES * arguments.scale)
    source = inputs.Input("fibers", "tensor", n / 1_800_000)
    path = saved(f"{n}.tns", lambda: co.from_coords(*inputs.tensor(source)))

    def plain() -> co.Tensor:
        table = np.loadtxt(path)
        coords = table[:, :3].T.astype(np.int32, order="C") - 1
        return co.from_coords(coords, table[:, 3], coords.max(axis=1) + 1)

    race(path, lambda: co.load(path), plain, "loadtxt and from_coords", arguments)


if __name__ == "__main__":
    options.run_checks(__doc__, mtx, tns)
