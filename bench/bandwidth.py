"""Measures one core's memory bandwidth, and each streaming workload's share of it.

A workload must read its operands and write a new result. Its floor is the time that those bytes
take at the measured rates, and its share is that floor ÷ its time. Operands that fit in the
last-level cache can pass 100%.
"""

import numpy as np

import coiterate as co
from bench import inputs, options
from bench.libraries import with_coiterate
from bench.measure import least_times, n_bytes
from bench.workloads import WORKLOADS

PROBE_BYTES = 512 * 2**20  # well past any cache
STREAMING = (
    *("spmv", "spmv_transposed", "spmm", "sddmm", "add", "multiply", "multiply_add", "add_four"),
    *("row_sums", "min_plus", "transpose", "ttv"),
)


def probe(rounds: int) -> dict[str, float]:
    """Bytes a second. Writing a new array includes the kernel's clearing of its pages."""
    source = np.ones(PROBE_BYTES // 8, np.int64)
    target = source.copy()
    calls = {
        "read": source.max,
        "write a new array": lambda: np.full_like(source, 1),
        "copy into an old array": lambda: np.copyto(target, source),
        "copy into a new array": source.copy,
    }
    times = least_times(calls, rounds=rounds, seconds=0)
    return {name: PROBE_BYTES / seconds for name, seconds in times.items()}


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("-i", "--inputs", action="append", help="input names, with commas")
    arguments = parser.parse_args()
    sources = inputs.available(arguments.scale, None)
    chosen = options.select(arguments.inputs, [source.name for source in sources])
    rates = probe(arguments.rounds)
    for name, rate in rates.items():
        print(f"{name:26}{rate / 1e9:10.1f} GB/s")
    columns = ("read MB", "write MB", "ms", "GB/s", "floor ms", "share")
    print(f"\n{'':26}" + "".join(f"{column:>10}" for column in columns))
    for name in options.select(arguments.names or STREAMING, STREAMING):
        workload = WORKLOADS[name]
        for source in sources:
            if source.kind != workload.kind or source.name not in chosen:
                continue
            tensors = with_coiterate.convert(workload, workload.operands(source))
            call = with_coiterate.planned_call(workload, tensors)
            with co.config(threads=1):
                read, written = sum(map(n_bytes, tensors.values())), n_bytes(call())
                times = least_times(
                    {name: call}, rounds=arguments.rounds, seconds=arguments.seconds
                )
            seconds = times[name]
            floor = read / rates["read"] + written / rates["write a new array"]
            rate = (read + written) / seconds
            figures = read / 1e6, written / 1e6, 1e3 * seconds, rate / 1e9, 1e3 * floor
            cells = "".join(f"{figure:10.1f}" for figure in figures)
            print(f"{name:16}{source.name:10}{cells}{floor / seconds:10.0%}", flush=True)


if __name__ == "__main__":
    main()
