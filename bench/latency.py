"""Times planning, small calls, and a convolution whose shape dwarfs its entries."""

import itertools
import os
import subprocess
import sys
from argparse import Namespace

import numpy as np
from scipy.sparse import coo_array, csr_array

import coiterate as co
from bench import options
from bench.inputs import dense, uniform
from bench.measure import check, least_times, show

FIRST_CALL = """
import time
import scipy.sparse
import coiterate as co
A, B, D = (scipy.sparse.random_array((100, 100), density=0.05, format="csr") for _ in range(3))
start = time.perf_counter()
C = co.compute("C[i,j] = A[i,j]*B[i,j] + D[i,j]", A=A, B=B, D=D)
print(time.perf_counter() - start)
assert abs(C.to_scipy() - (A * B + D)).max() < 1e-12
"""


def first_call(arguments: Namespace) -> None:
    command, no_compiler = [sys.executable, "-c", FIRST_CALL], {**os.environ, "PATH": ""}
    least = min(
        float(subprocess.check_output(command, env=no_compiler)) for _ in range(arguments.rounds)
    )
    show("first call of A*B + D in a fresh process, with an empty PATH", 1e3 * least, "ms", 5)


def small_call(arguments: Namespace) -> None:
    A, x = uniform(10, 3), dense(10)
    tensor = co.astensor(A)
    spmv = co.plan("y[i] = A[i,j]*x[j]", A=tensor, x=x)
    check(spmv(A=tensor, x=x), A @ x)
    repeats = range(100)  # a single call is too near the clock's own cost
    calls = {
        "ours": lambda: [spmv(A=tensor, x=x) for _ in repeats],
        "scipy": lambda: [A @ x for _ in repeats],
    }
    times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
    ours, scipy = (1e6 * seconds / len(repeats) for seconds in times.values())
    show(f"planned 10 x 10 SpMV, {ours:.1f} µs ÷ SciPy's {scipy:.1f} µs", ours / scipy, "", 1.3)


def small_calls_of_many_shapes(arguments: Namespace) -> None:
    shapes = itertools.product(range(8, 40), repeat=2)
    pairs = [(csr_array(np.eye(*shape)), dense(shape[1])) for shape in shapes][:1000]
    tensors = [(co.astensor(A), x) for A, x in pairs]
    spmv = co.plan("y[i] = A[i,j]*x[j]", A="csr", x="dense")
    calls = {
        "ours": lambda: [spmv(A=A, x=x) for A, x in tensors],
        "scipy": lambda: [A @ x for A, x in pairs],
    }
    ours, scipy = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds).values()
    show("the same, cycling through 1,000 shapes ÷ SciPy's", ours / scipy, "", 1.3)


def long_sum(arguments: Namespace) -> None:
    A = co.astensor(uniform(100, 3))
    serial = itertools.count()

    def plan() -> object:
        names = [f"A{next(serial)}" for _ in range(32)]  # new names, so that no cache answers
        terms = " + ".join(f"{name}[i,j]" for name in names)
        return co.plan(f"C[i,j] = {terms}", **dict.fromkeys(names, A))

    times = least_times({"plan": plan}, rounds=arguments.rounds, seconds=arguments.seconds)
    show("planning a sum of 32 operands", 1e3 * times["plan"], "ms", 50)


def huge_convolution(arguments: Namespace) -> None:
    side = 10**9
    coords = np.random.default_rng(0).integers(2, side - 2, size=(2, 10_000))
    values, K = dense(10_000), dense(3, 3)
    I = co.pad(co.from_coords(coords, values, (side, side), "dcsr"), 1)
    convolve = co.plan("O[i,j] = I[i+p,j+q]*K[p,q]", I=I, K=K)

    shifted = coords[:, None, :] + 1 - np.indices(K.shape).reshape(2, 9, 1)
    expected = coo_array((np.outer(K, values).ravel(), tuple(shifted.reshape(2, -1))))
    expected.sum_duplicates()
    found_coords, found_values = convolve(I=I, K=K).to_coords()
    check(found_coords, np.array(expected.coords), 0)
    check(found_values, expected.data)

    calls = {"O": lambda: convolve(I=I, K=K)}
    seconds = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)["O"]
    show("3 x 3 convolution of 10,000 entries in a 1e9 x 1e9 DCSR matrix", 1e3 * seconds, "ms", 10)


if __name__ == "__main__":
    options.run_checks(
        __doc__, first_call, small_call, small_calls_of_many_shapes, long_sum, huge_convolution
    )
