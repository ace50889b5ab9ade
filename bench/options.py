"""Command-line options that the benchmark programs share."""

import argparse
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path

import coiterate as co


def parser(description: str | None, scalable: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("names", nargs="*", help="what to run, by name or shell pattern (default: everything)")
    if scalable:
        add("--scale", type=float, default=1.0, help="multiplies the generated inputs' entries")
    add("--rounds", type=int, default=3, help="least number of turns for each contender")
    add("--seconds", type=float, default=0.5, help="least time spent timing each row")
    return parser


def add_data(parser: argparse.ArgumentParser) -> None:
    def folder(text: str) -> Path:
        if not Path(text).is_dir():
            raise argparse.ArgumentTypeError(f"{text} is not a folder")
        return Path(text)

    parser.add_argument("-d", "--data", type=folder, help="a folder of real .mtx and .tns inputs")


def select(patterns: Collection[str] | None, names: Collection[str]) -> list[str]:
    """The names that match any of the patterns, each of which may be a list with commas."""
    patterns = [part for pattern in patterns or ["*"] for part in pattern.split(",")]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise SystemExit(f"nothing matches {pattern!r}; choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def run_checks(description: str | None, *checks: Callable[[argparse.Namespace], None]) -> None:
    """The whole of a program that runs the chosen checks on one thread."""
    arguments = parser(description).parse_args()
    by_name = {check.__name__: check for check in checks}
    with co.config(threads=1):
        for name in select(arguments.names, by_name):
            by_name[name](arguments)
