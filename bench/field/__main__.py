"""Times users' expressions on one thread, as coiterate's time ÷ the fastest peer's."""

import argparse
import json
from pathlib import Path

from bench import options
from bench.field import harness
from bench.measure import show


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.field", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="what to run, by name or shell pattern (default: everything)")
    add("--tag", action="append", choices=harness.TAGS, help="only this tag; may repeat")
    add("-d", "--data", type=Path, help="a folder that holds musae_github and fb15k-237")
    add("--explain", action="store_true", help="print each planned call's plan")
    add("--memory", action="store_true", help="print each call's peak memory (Linux only)")
    add("--json", type=Path, help="also write the records to this file")
    return parser.parse_args()


def main() -> int:
    arguments = parse()
    harness.load_cases(arguments.data)
    records = []
    for name in options.select(arguments.names, harness.CASES):
        if (case := harness.CASES[name]).tag in (arguments.tag or harness.TAGS):
            records.append(record := harness.run(case, arguments.explain, arguments.memory))
            print(harness.line(record), *record.get("plan", "").splitlines(), sep="\n", flush=True)
    for tag in harness.TAGS:
        ran = [r for r in records if r["tag"] == tag and r["outcome"] != "skipped"]
        if ran:
            print(f"{tag}: {harness.summary(ran)}")
    if planned := [record for record in records if "planning" in record]:
        slowest = max(planned, key=lambda record: record["planning"])
        show(f"the longest planning, of {slowest['name']}", 1e3 * slowest["planning"], "ms", 50)
    if arguments.json:
        arguments.json.write_text(json.dumps(records, indent=1) + "\n")
    return any(record["outcome"] == "mismatch" for record in records)


if __name__ == "__main__":
    raise SystemExit(main())
