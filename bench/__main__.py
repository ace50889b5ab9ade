"""Times the suite's workloads beside SciPy and whichever other peers are installed."""

import argparse
from pathlib import Path

import coiterate as co
from bench import inputs, options
from bench.contest import Method, contest
from bench.libraries import PEERS, load_peers, with_coiterate
from bench.report import Report
from bench.workloads import WORKLOADS


def parse() -> argparse.Namespace:
    parser = options.parser(__doc__)
    parser.prog = "python -m bench"
    parser.epilog = f"Workloads: {', '.join(WORKLOADS)}."
    add = parser.add_argument
    add("-d", "--data", type=Path, help="a folder with .mtx and .tns files to add as inputs")
    add("-i", "--inputs", action="append", help="input names or patterns, with commas")
    add("-p", "--peers", action="append", help=f"of {', '.join(PEERS)}; scipy always runs")
    add("-t", "--threads", type=int, default=1, help="for every library that has threads")
    add("-q", "--no-extras", action="store_true", help="skip the first call, raw call and memory")
    add("--explain", action="store_true", help="print each plan instead of timing it")
    add("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"{arguments.data} is not a folder")
    return arguments


def main() -> int:
    arguments = parse()
    named_files = bool(arguments.inputs) and "*" not in "".join(arguments.inputs)
    sources = inputs.available(arguments.scale, arguments.data, every_file=named_files)
    chosen = options.select(arguments.inputs, [source.name for source in sources])
    schedule = {
        workload: suited
        for workload in map(WORKLOADS.get, options.select(arguments.names, WORKLOADS))
        if (suited := [s for s in sources if s.name in chosen and s.kind == workload.kind])
    }
    if not schedule:
        raise SystemExit("none of these workloads runs on these inputs")
    if arguments.explain:
        for workload, suited in schedule.items():
            for source in suited if workload.name != "build" else []:
                tensors = with_coiterate.convert(workload, workload.operands(source))
                print(f"# {workload.name} on {source.name}")
                print(with_coiterate.plan(workload, tensors).explain())
        return 0

    wanted = options.select(["scipy", *(arguments.peers or ["*"])], PEERS)
    peers = load_peers(wanted, arguments.threads)
    if missing := [name for name in wanted if name not in peers]:
        print(f"skipping {', '.join(missing)}: pip install '.[bench]' adds them")
    method = Method(arguments.threads, arguments.rounds, arguments.seconds, not arguments.no_extras)
    report = Report(list(peers), method, arguments.scale)
    report.print_header()
    with co.config(threads=arguments.threads):
        for workload, suited in schedule.items():
            for source in suited:
                report.add(contest(workload, source, peers, method))
            report.print_workload(workload.name)
    report.print_overall()
    if arguments.json:
        report.write_json(arguments.json)
    return any(outcome.failures for outcomes in report.outcomes.values() for outcome in outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
