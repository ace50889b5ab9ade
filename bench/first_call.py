"""Prints the seconds that planning a workload and running it once take in this fresh process."""

import json
import sys
import time

import coiterate as co
from bench.inputs import Input
from bench.libraries import with_coiterate
from bench.workloads import WORKLOADS


def main() -> None:
    name, source, threads = json.loads(sys.argv[1])
    workload = WORKLOADS[name]
    tensors = with_coiterate.convert(workload, workload.operands(Input(*source)))
    with co.config(threads=threads):
        start = time.perf_counter()
        _result = with_coiterate.planned_call(workload, tensors)()
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
