"""Turns the suite's figures into the manual's table and chart.

python -m bench.publish one-thread.json two-threads.json docs/speed.svg
"""

import json
import sys
from html import escape
from pathlib import Path
from typing import Any

ROW, LABELS, SCALE, TOP = 22, 130, 380, 50
COLOURS = ("#1f6fb2", "#8fbfe6")
STYLE = "text{font:12px sans-serif;fill:#222}"


def table(runs: list[dict[str, Any]]) -> str:
    counts = [run["threads"] for run in runs]
    head = ["Workload", "ms on each input", "÷ SciPy", "Fastest peer"]
    head += [f"÷ fastest, {count} thread{'s' * (count > 1)}" for count in counts]
    rows = [head, ["---"] * len(head)]
    for name, workload in runs[0]["workloads"].items():
        inputs = workload["inputs"]
        times = " / ".join(f"{1e3 * row['seconds']['coiterate']:.3g}" for row in inputs)
        peers = ", ".join(dict.fromkeys(row["fastest_peer"] for row in inputs))
        ratios = [f"{run['workloads'][name]['to_fastest']:.2f}" for run in runs]
        rows.append([name, times, f"{workload['to_scipy']:.2f}", peers, *ratios])
    means = [f"**{run['to_fastest']:.2f}**" for run in runs]
    rows.append(["**Geometric mean**", "", f"**{runs[0]['to_scipy']:.2f}**", "", *means])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(runs: list[dict[str, Any]]) -> str:
    workloads = runs[0]["workloads"]
    names = sorted(workloads, key=lambda name: workloads[name]["to_fastest"])
    longest = max(1, *(run["workloads"][name]["to_fastest"] for run in runs for name in names))
    width, height = round(LABELS + SCALE * longest + 60), TOP + ROW * len(names) + 26
    shapes = [
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        '<text x="10" y="18" font-weight="bold">Time ÷ the fastest peer (shorter is better)</text>',
    ]
    for number, (run, colour) in enumerate(zip(runs, COLOURS, strict=False)):
        left, label = LABELS + 100 * number, f"{run['threads']} thread{'s' * (run['threads'] > 1)}"
        shapes.append(f'<rect x="{left}" y="29" width="10" height="10" fill="{colour}"/>')
        shapes.append(f'<text x="{left + 15}" y="38">{label}</text>')
        for row, name in enumerate(names):
            length = SCALE * run["workloads"][name]["to_fastest"]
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
    figures = [json.loads(source.read_text(encoding="utf-8")) for source in sources]
    picture.write_text(chart(figures), encoding="utf-8")
    print(table(figures))
