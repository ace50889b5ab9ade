"""The Cython-level benchmarks compile, and their hand-written loops agree with the runtime."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / "build" / "pxd").exists(), reason="needs `make build`")
def test_each_program_agrees_with_its_hand_written_loop():
    command = [sys.executable, "-m", "bench.compiled", "--check", "--scale", "0.005"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    agreeing = {line.split("  ")[0] for line in run.stdout.splitlines() if line.endswith("agrees")}
    assert {"trivial", "subsection traversal", "union", "workspace", "assemble"} <= agreeing
