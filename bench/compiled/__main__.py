"""Nanoseconds an entry for each iterator, join and sink, beside a hand-written loop.

Compiles the programs if they have changed. Needs the .pxd files that `make build` lays out.
"""

import importlib
import sys
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Distribution, Extension

from bench import compiled, inputs, options
from bench.compiled.programs import Case
from bench.measure import least_times
from setup import GCC_FLAGS, JOBS, PXD_ROOT, RUNTIME

PROGRAMS = ("iterators", "joins", "workspaces", "sinks")
SOURCES = Path("bench/compiled")


def build(folder: Path, flags: list[str]) -> None:
    extensions = [
        Extension(
            f"bench.compiled.{source.stem}",
            [str(source)],
            include_dirs=[str(RUNTIME)],
            extra_compile_args=flags,
        )
        for source in sorted(SOURCES.glob("*.pyx"))
    ]
    directives = {"language_level": 3, "cdivision": True, "auto_pickle": False}
    extensions = cythonize(
        extensions,
        build_dir=str(folder),
        include_path=[str(PXD_ROOT), "."],
        compiler_directives=directives,
        quiet=True,
    )
    command = Distribution({"ext_modules": extensions}).get_command_obj("build_ext")
    command.build_lib, command.build_temp, command.parallel = str(folder), str(folder), JOBS
    command.ensure_finalized()
    command.run()
    compiled.__path__.append(str(folder / SOURCES))


def check(case: Case) -> None:
    for found, expected in zip(case.driven(), case.by_hand(), strict=True):
        found, expected = np.asarray(found), np.asarray(expected)
        if found.dtype.kind == "f":
            agree = np.allclose(found, expected, 1e-9, 1e-9)
        else:
            agree = np.array_equal(found, expected)
        if not agree:
            sys.exit(f"{case.name}: the runtime gives {found}, the hand-written loop {expected}")


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("-i", "--inputs", action="append", help="default: every generated matrix")
    parser.add_argument("--check", action="store_true", help="compile quickly, and time nothing")
    arguments = parser.parse_args()
    programs = options.select(arguments.names, PROGRAMS)
    matrices = options.select(arguments.inputs, inputs.GENERATED["matrix"])
    if arguments.check:
        build(Path("build/compiled-check"), [*GCC_FLAGS, "-O0"])
    else:
        build(Path("build/compiled"), GCC_FLAGS)
    for name in matrices:
        source = inputs.Input(name, "matrix", arguments.scale)
        A, B = inputs.matrix(source), inputs.moved(source, 1)
        print(f"\n{name}, {A.nnz:,} entries")
        if not arguments.check:
            print(f"{'ns an entry':<24}{'runtime':>9}{'by hand':>9}{'ratio':>7}")
        for program in programs:
            for case in importlib.import_module(f"bench.compiled.{program}").cases(A, B):
                check(case)
                if arguments.check:
                    print(f"{case.name:<24}agrees")
                    continue
                calls = {"runtime": case.driven, "by hand": case.by_hand}
                times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
                ours, theirs = (1e9 * times[call] / case.n_entries for call in calls)
                print(f"{case.name:<24}{ours:9.2f}{theirs:9.2f}{ours / theirs:7.2f}", flush=True)


if __name__ == "__main__":
    main()
