"""Times cases beside their peers, and prints coiterate's time ÷ the fastest peer's."""

import argparse
from pathlib import Path

from bench import core, field, harness, inputs, options, report
from bench.libraries import PEERS, USUAL_PEERS, load_peers
from bench.suites import SUITES, TAGS


def parse() -> argparse.Namespace:
    parser = options.parser(__doc__)
    parser.prog = "python -m bench"
    parser.set_defaults(seconds=0.25, rounds=None)
    options.add_data(parser)
    add = parser.add_argument
    add("--tag", action="append", choices=[*SUITES | TAGS], help="a suite or a tag; may repeat")
    add("-t", "--threads", type=int, default=1, help="for every library that has threads")
    add("--explain", action="store_true", help="print each planned call's plan")
    add("--memory", action="store_true", help="print each call's peak memory (Linux only)")
    add("--json", type=Path, help="also write the figures to this file")
    add = parser.add_argument_group("for the core suite only, as --scale is").add_argument
    add("-i", "--inputs", action="append", help="input names or patterns, with commas")
    add("-p", "--peers", action="append", help="beside scipy: graphblas,torch, or add pydata")
    add("-q", "--quick", action="store_true", help="two rounds, with SciPy and the usual winners")
    arguments = parser.parse_args()
    if arguments.quick and arguments.threads > 1:
        parser.error("--quick knows the winners on one thread only; choose with --peers")
    if arguments.rounds is None:
        arguments.rounds = 2 if arguments.quick else 3
    return arguments


def core_cases(arguments: argparse.Namespace) -> list[harness.Case]:
    named_files = bool(arguments.inputs) and "*" not in "".join(arguments.inputs)
    sources = inputs.available(arguments.scale, arguments.data, every_file=named_files)
    chosen = options.select(arguments.inputs, [source.name for source in sources])
    peers = options.select(["scipy", *(arguments.peers or USUAL_PEERS)], PEERS)
    sources = [source for source in sources if source.name in chosen]
    return list(core.cases(sources, load_peers(peers, arguments.threads), arguments.quick))


def chosen_cases(arguments: argparse.Namespace) -> list[harness.Case]:
    asked = arguments.tag or SUITES
    tags = {tag for name in asked for tag in (SUITES[name].tags if name in SUITES else [name])}
    cases = core_cases(arguments) if "core" in tags else []
    if tags != {"core"}:
        cases += field.load_cases(arguments.data, arguments.threads)
    by_name = {case.name: case for case in cases if case.tag in tags}
    return [by_name[name] for name in options.select(arguments.names, by_name)]


def main() -> int:
    arguments = parse()
    cases = chosen_cases(arguments)
    method = harness.Method(**{name: getattr(arguments, name) for name in harness.Method._fields})
    print(f"{report.processor()}; threads {method.threads}, scale {method.scale:g}")
    records = []
    for case in cases:
        records.append(harness.run(case, method))
        report.print_case(records[-1])
    report.print_summary(records)
    if arguments.json:
        report.write_json(arguments.json, records, {**method._asdict(), "quick": arguments.quick})
    return any(record["outcome"] not in ("timed", "skipped") for record in records)


if __name__ == "__main__":
    raise SystemExit(main())
