"""Turns the core suite's figures into the manual's table and chart.

python -m bench.publish one-thread.json two-threads.json docs/speed.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

from bench.suites import Record, by_workload, fastest_peer, library_of, mean_ratio

ROW, LABELS, SCALE, TOP = 22, 130, 380, 50
COLOURS = ("#1f6fb2", "#8fbfe6")
STYLE = "text{font:12px sans-serif;fill:#222}"


class Run(NamedTuple):
    label: str  # such as "2 threads"
    records: list[Record]

    def mean(self, workload: str | None = None, baseline: str = "fastest") -> float:
        """Gives one workload's figure, or the whole suite's."""
        records = by_workload(self.records)[workload] if workload else self.records
        return mean_ratio(records, baseline)


def read_run(path: Path) -> Run:
    document = json.loads(path.read_text(encoding="utf-8"))
    records = [record for record in document["cases"] if record["tag"] == "core"]
    if not records or any(record["outcome"] != "timed" for record in records):
        raise SystemExit(f"{path} has no core cases, or some that were not timed")
    return Run(f"{document['threads']} thread{'s' * (document['threads'] > 1)}", records)


def table(runs: list[Run]) -> str:
    head = ["Workload", "ms on each input", "÷ SciPy", "Fastest peer"]
    head += [f"÷ fastest, {run.label}" for run in runs]
    rows = [head, ["---"] * len(head)]
    for name, records in by_workload(runs[0].records).items():
        times = " / ".join(f"{1e3 * record['ours']:.3g}" for record in records)
        peers = ", ".join(dict.fromkeys(library_of(fastest_peer(record)) for record in records))
        ratios = [f"{run.mean(name):.2f}" for run in runs]
        rows.append([name, times, f"{runs[0].mean(name, 'scipy'):.2f}", peers, *ratios])
    means = [f"**{run.mean():.2f}**" for run in runs]
    rows.append(["**Geometric mean**", "", f"**{runs[0].mean(baseline='scipy'):.2f}**", "", *means])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(runs: list[Run]) -> str:
    names = sorted(by_workload(runs[0].records), key=runs[0].mean)
    longest = max(1, *(run.mean(name) for run in runs for name in names))
    width, height = round(LABELS + SCALE * longest + 60), TOP + ROW * len(names) + 26
    shapes = [
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="10" y="18" font-weight="bold">Time ÷ the fastest peer (shorter is better)</text>',
    ]
    for number, (run, colour) in enumerate(zip(runs, COLOURS, strict=False)):
        left = LABELS + 100 * number
        shapes.append(f'<rect x="{left}" y="29" width="10" height="10" fill="{colour}"/>')
        shapes.append(f'<text x="{left + 15}" y="38">{run.label}</text>')
        for row, name in enumerate(names):
            length = SCALE * run.mean(name)
            place = f'x="{LABELS}" y="{TOP + ROW * row + 9 * number}"'
            shapes.append(f'<rect {place} width="{length:.0f}" height="8" fill="{colour}"/>')
    for row, name in enumerate(names):
        place = f'x="{LABELS - 8}" y="{TOP + ROW * row + 13}"'
        shapes.append(f'<text {place} text-anchor="end">{escape(name)}</text>')
    for ratio, label in ((0.5, "0.5"), (1, "1 = the peer")):
        x, bottom = LABELS + SCALE * ratio, height - 22
        shapes.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="#555" stroke-dasharray="3"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{label}</text>')
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
    return "\n".join([opening, f"<style>{STYLE}</style>", *shapes, "</svg>\n"])


if __name__ == "__main__":
    *sources, picture = map(Path, sys.argv[1:])
    figures = [read_run(source) for source in sources]
    picture.write_text(chart(figures), encoding="utf-8")
    print(table(figures))
