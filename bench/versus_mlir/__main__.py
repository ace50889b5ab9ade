"""Times coiterate beside the kernel that MLIR's sparsifier compiles, on one thread."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import coiterate as co
from bench import inputs, options
from bench.fingerprints import agree, fingerprints
from bench.measure import geometric_mean, least_times
from bench.versus_mlir.kernels import DEBIAN_FOLDER, Compiler, bind
from bench.versus_mlir.linalg import kernel_source
from bench.versus_mlir.operands import Problem, Sparse, level_map
from bench.versus_mlir.workloads import WORKLOADS

VECTOR_LENGTHS = 0, 4, 8


def race(problem: Problem, compiler: Compiler, **effort: Any) -> tuple[float, float, int]:
    """Gives our time, MLIR's, and the vector length with which MLIR is fastest."""
    names = {
        n: item.view if isinstance(item, Sparse) else item for n, item in problem.operands.items()
    }
    result = {problem.expression[0]: level_map(problem.format) if problem.format else "dense"}
    plan = co.plan(problem.expression, **names, **result)
    expected = plan(**names)

    def ours() -> None:
        plan(**names)  # The result is freed within the timing, as MLIR's is.

    source, kernels, calls = kernel_source(problem, expected.shape), [], {}
    fingerprint = fingerprints(expected)
    for length in VECTOR_LENGTHS:
        if (kernel := compiler.compile(source, length)) not in kernels:
            kernels.append(kernel)
            calls[length] = bind(kernel, problem, expected)
            if not agree(fingerprint, fingerprints(calls[length](keep=True)), tolerance=1e-10):
                raise SystemExit(f"{problem.expression}: the results differ at vl={length}")
    times = least_times({"ours": ours, **calls}, **effort)
    best = min(calls, key=times.get)
    return times["ours"], times[best], best


def workload_ratio(name: str, compiler: Compiler, arguments: argparse.Namespace) -> float | None:
    """Prints a row for each input, and gives their mean."""
    make, sources = WORKLOADS[name]
    ratios = []
    for source in sources:
        print(f"{name:16}{source:15}", end="")
        try:
            problem = make(source)
        except FileNotFoundError as error:
            print(f"SKIPPED {error}")
            continue
        effort = {"rounds": arguments.rounds, "seconds": arguments.seconds}
        ours, theirs, length = race(problem, compiler, **effort)
        ratios.append(ours / theirs)
        print(f"{1e3 * ours:10.3f}{1e3 * theirs:10.3f}{length:4}{ours / theirs:7.2f}", flush=True)
    return geometric_mean(ratios)


def main() -> None:
    parser = options.parser(__doc__, scalable=False)
    parser.prog = "python -m bench.versus_mlir"
    options.add_data(parser)
    where = f"the folder of MLIR's programs (default: {DEBIAN_FOLDER}, then the PATH)"
    parser.add_argument("--tools", type=Path, help=where)
    arguments = parser.parse_args()
    inputs.FOLDERS[:] = [arguments.data] if arguments.data else []
    names = options.select(arguments.names, WORKLOADS)
    with tempfile.TemporaryDirectory() as scratch, co.config(threads=1):
        compiler = Compiler(Path(scratch), arguments.tools)
        title = f"MLIR {compiler.version}; least ms"
        print(f"{title:31}{'coiterate':>10}{'MLIR':>10}{'vl':>4}{'ratio':>7}")
        means = {name: workload_ratio(name, compiler, arguments) for name in names}
    print("", *(f"{name:16}{mean:6.2f}" for name, mean in means.items()), sep="\n")
    print(f"geometric mean of {len(means)} workloads: {geometric_mean(means.values()):.2f}")


if __name__ == "__main__":
    main()
