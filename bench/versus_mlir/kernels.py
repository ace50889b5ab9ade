"""Compiles a kernel with MLIR's sparsifier and Clang, and calls it."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

import coiterate as co
from bench.versus_mlir.linalg import result_buffers
from bench.versus_mlir.operands import Problem, Sparse, level_map

Kernel: TypeAlias = Callable[..., int]

TOOLS = "mlir-opt", "mlir-translate", "clang"
DEBIAN_FOLDER = "/usr/lib/llvm-19/bin"
OPTIMISING = "-O3", "-march=native", "-ffp-contract=fast", "-w"
VECTORISING = "vl={} reassociate-fp-reductions=true enable-index-optimizations=true"
ELEMENTS = {"f64": ctypes.c_double, "i32": ctypes.c_int32}
MEMREF_WORDS = 5  # of a vector: what was allocated, its aligned start, an offset, size and stride
# NumPy and coiterate ask for huge pages, so MLIR's malloc does too.
ALLOCATOR = """
#include <stdlib.h>
#include <sys/mman.h>
void *__real_malloc(size_t);
void *__wrap_malloc(size_t n) {
    char *p = __real_malloc(n);
    if (n >= 1 << 21) madvise(p - (size_t)p % 4096, n + (size_t)p % 4096, MADV_HUGEPAGE);
    return p;
}
"""


class Compiler:
    """Builds kernels in the folder `scratch`, with the programs in the folder `tools` if given."""

    def __init__(self, scratch: Path, tools: Path | None = None) -> None:
        path = tools or os.pathsep.join([DEBIAN_FOLDER, *os.get_exec_path()])
        self.tools = {name: shutil.which(name, path=path) for name in TOOLS}
        if missing := [name for name, found in self.tools.items() if not found]:
            raise SystemExit(f"{', '.join(missing)} not found; bench/README.md says how to get it")
        self.scratch, self.allocator = scratch, scratch / "allocator.o"
        self.kernels: dict[tuple[str, bool], Kernel] = {}
        self.version = re.search(r"version (\S+)", self._run("mlir-opt", "", "--version"))[1]
        self._run("clang", ALLOCATOR, "-O2", "-fPIC", "-c", "-x", "c", "-", "-o", self.allocator)

    def _run(self, tool: str, text: str, *options: str | Path) -> str:
        command = [self.tools[tool], *options]
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=120)
        if done.returncode:
            raise SystemExit(f"{tool} failed: {done.stderr[:1000]}")
        return done.stdout

    def _link(self, lowered: str, reassociate: bool) -> Kernel:
        llvm = self._run("mlir-translate", lowered, "--mlir-to-llvmir")
        if reassociate:  # so that LLVM may vectorise the sums that MLIR did not
            llvm = re.sub("= (fadd|fmul) ", r"= \1 fast ", llvm)
        library = self.scratch / f"{len(self.kernels)}.so"
        linking = "-shared", "-fPIC", "-Wl,--wrap=malloc", self.allocator, "-o", library
        self._run("clang", llvm, *OPTIMISING, *linking, "-x", "ir", "-")
        return ctypes.CDLL(str(library))._mlir_ciface_kernel

    def compile(self, source: str, vector_length: int) -> Kernel:
        """A length of 0 means no vectors. Lengths that give the same code give the same kernel."""
        vectors = VECTORISING.format(vector_length) if vector_length else ""
        sparsifier = f"--sparsifier=enable-runtime-library=false {vectors}"
        key = self._run("mlir-opt", source, sparsifier), bool(vector_length)
        if key not in self.kernels:
            self.kernels[key] = self._link(*key)
        return self.kernels[key]


def _memref(array: np.ndarray) -> Any:
    strides = (stride // array.itemsize for stride in array.strides)
    words = [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]
    return (ctypes.c_int64 * len(words))(*words)


def bind(kernel: Kernel, problem: Problem, expected: Any) -> Callable[..., Any]:
    """Gives a call that makes a result of `expected`'s size and frees it, or keeps it if asked."""
    arguments = [
        _memref(buffer)
        for operand in problem.operands.values()
        for buffer in (operand.buffers if isinstance(operand, Sparse) else [operand])
    ]
    returned, free = (ctypes.c_int64 * 64)(), ctypes.CDLL(None).free

    def dense(keep: bool = False) -> np.ndarray | None:
        result = np.zeros(expected.shape)
        kernel(returned, *arguments, _memref(result))
        return result if keep else None

    if not problem.format:
        return dense
    elements = [ELEMENTS[element] for _, element in result_buffers(problem.format)]
    size_hint = ctypes.c_int64(expected.nnz + 1)

    def sparse(keep: bool = False) -> co.Tensor | None:
        kernel(returned, *arguments, size_hint)
        buffers = []
        for n, element in enumerate(elements):
            allocated, start, _, size, _ = returned[MEMREF_WORDS * n : MEMREF_WORDS * (n + 1)]
            if keep:
                buffers.append(np.array((element * size).from_address(start)))
            free(ctypes.c_void_p(allocated))
        if not keep:
            return None
        *indices, values = buffers
        levels = [(None, None)] if problem.format == "csr" else []
        levels += zip(indices[::2], indices[1::2], strict=True)
        return co.from_levels(level_map(problem.format), expected.shape, levels, values)

    return sparse
