"""The 19 kernels and their inputs. A workload makes a problem from the name of an input."""

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.io
import scipy.sparse as sp

import coiterate as co
from bench.inputs import Array, public_file
from bench.versus_mlir.operands import Problem, Sparse

Workload: TypeAlias = Callable[[str], Problem]

WORKLOADS: dict[str, tuple[Workload, tuple[str, ...]]] = {}
MATRICES = "laplacian", "uniform", "rmat", "bcsstk16", "musae_github"
TENSORS = "uniform", "fb15k-237"
IMAGES = [f"{format} {percent}%" for format in ("dcsr", "csr") for percent in (0.1, 1, 10, 20)]
CONVOLUTION = "O[i,j] = I[i+p,j+q] * K[p,q]"
SPMV = "y[i] = A[i,j] * x[j]"
SPMM = "Y[i,k] = A[i,j] * U[j,k]"


def workload(*inputs: str) -> Callable[[Workload], Workload]:
    def declare(make: Workload) -> Workload:
        WORKLOADS[make.__name__] = make, inputs
        return make

    return declare


def values(*shape: int) -> Array:
    return np.random.default_rng(shape).random(shape) + 0.5


def csr(rows: Array, columns: Array, shape: tuple[int, int]) -> sp.csr_array:
    coords = rows.astype(np.int32), columns.astype(np.int32)
    A = sp.csr_array((np.ones(len(rows)), coords), shape=shape)
    A.sum_duplicates()
    A.data = values(A.nnz)
    return A


@functools.cache
def matrix(name: str) -> sp.csr_array:
    rng = np.random.default_rng(7)
    if name.startswith("uniform"):
        n = 40_000 if "small" in name else 180_000
        return csr(rng.integers(0, n, 18 * n), rng.integers(0, n, 18 * n), (n, n))
    if name.startswith("rmat"):
        n_bits, degree = (14, 8) if "small" in name else (17, 14)
        quadrants = np.searchsorted([0.57, 0.76, 0.95], rng.random((n_bits, degree << n_bits)))
        bits, labels = 1 << np.arange(n_bits), rng.permutation(1 << n_bits)
        rows, columns = labels[bits @ (quadrants // 2)], labels[bits @ (quadrants % 2)]
        return csr(rows, columns, (len(labels), len(labels)))
    if name == "laplacian":
        line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(900, 900))
        entries = sp.kronsum(line, line).tocoo()
    else:
        entries = scipy.io.mmread(public_file(f"{name}.mtx.gz"))
    return csr(entries.row, entries.col, entries.shape)


@functools.cache
def moved(name: str, shift: int) -> sp.csr_array:
    """The matrix with half its entries, or all of a Laplacian's, moved `shift` columns."""
    A = matrix(name).tocoo()
    moves = name == "laplacian" or np.random.default_rng(shift).random(A.nnz) < 0.5
    return csr(A.row, (A.col + shift * moves) % A.shape[1], A.shape)


def blocked(name: str) -> Sparse:
    """Has 4 x 4 blocks: bcsstk16's own, or a full one for each entry of a generated matrix."""
    A = matrix(name)
    if name != "bcsstk16":
        A = sp.bsr_array((values(A.nnz, 4, 4), A.indices, A.indptr), shape=(4 * A.shape[0],) * 2)
    return Sparse(A.tobsr((4, 4)), "bsr")


def scattered(shape: tuple[int, ...], density: float) -> co.Tensor:
    size = math.prod(shape)
    places = np.random.default_rng(7).choice(size, round(density * size), replace=False)
    coords = np.array(np.unravel_index(places, shape), np.int32)
    return co.from_coords(coords, values(len(places)), shape)


def image(name: str) -> Sparse:
    """The name gives a format and a density, as "dcsr 1%" does."""
    format, percent = name.removesuffix("%").split()
    shape = (200, 200, 200) if format == "csf" else (1800, 1800)
    return Sparse(scattered(shape, float(percent) / 100), format)


@functools.cache
def tensor(name: str) -> Sparse:
    if name == "uniform":
        return Sparse(scattered((1800, 260, 4800), 0.0008), "csf")
    coords = np.loadtxt(public_file(f"{name}.tns.gz"), np.int32)[:, :3].T - 1
    shape = tuple(coords.max(axis=1) + 1)
    return Sparse(co.from_coords(coords, values(coords.shape[1]), shape), "csf")


@workload(*IMAGES)
def conv(name: str) -> Problem:
    return Problem(CONVOLUTION, name.split()[0], {"I": image(name), "K": values(3, 3)})


@workload(*IMAGES)
def conv_dense_out(name: str) -> Problem:
    return Problem(CONVOLUTION, None, {"I": image(name), "K": values(3, 3)})


@workload(*IMAGES[:3])
def conv_strided(name: str) -> Problem:
    operands = {"I": image(name), "K": values(3, 3)}
    return Problem("O[i,j] = I[2*i+p,2*j+q] * K[p,q]", "dcsr", operands)


@workload("csf 0.1%", "csf 1%")
def conv_3d(name: str) -> Problem:
    operands = {"I": image(name), "K": values(3, 3, 3)}
    return Problem("O[i,j,k] = I[i+p,j+q,k+r] * K[p,q,r]", "csf", operands)


@workload(*IMAGES[:3])
def conv_padded(name: str) -> Problem:
    return Problem(CONVOLUTION, "dcsr", {"I": image(name).padded(1), "K": values(3, 3)})


@workload(*MATRICES)
def spmv_sliced(name: str) -> Problem:
    A = Sparse(matrix(name)).sliced(slice(None, None, 2), slice(1, None, 3))
    return Problem(SPMV, None, {"A": A, "x": values(A.view.shape[1])})


@workload(*MATRICES)
def spmv_coo(name: str) -> Problem:
    operands = {"A": Sparse(matrix(name), "coo"), "x": values(matrix(name).shape[1])}
    return Problem(SPMV, None, operands)


@workload(*MATRICES)
def spmv(name: str) -> Problem:
    return Problem(SPMV, None, {"A": Sparse(matrix(name)), "x": values(matrix(name).shape[1])})


@workload(*MATRICES)
def spmm(name: str) -> Problem:
    return Problem(SPMM, None, {"A": Sparse(matrix(name)), "U": values(matrix(name).shape[1], 32)})


@workload(*MATRICES)
def sddmm(name: str) -> Problem:
    U = values(matrix(name).shape[0], 32)
    operands = {"A": Sparse(matrix(name)), "U": U, "V": 2 - U}
    return Problem("S[i,j] = A[i,j] * U[i,k] * V[j,k]", "csr", operands)


@workload(*MATRICES)
def add(name: str) -> Problem:
    operands = {"A": Sparse(matrix(name)), "B": Sparse(moved(name, 1))}
    return Problem("C[i,j] = A[i,j] + B[i,j]", "csr", operands)


@workload(*MATRICES)
def multiply(name: str) -> Problem:
    operands = {"A": Sparse(matrix(name)), "B": Sparse(moved(name, 1))}
    return Problem("C[i,j] = A[i,j] * B[i,j]", "csr", operands)


@workload(*MATRICES)
def multiply_add(name: str) -> Problem:
    A, B, D = map(Sparse, (matrix(name), moved(name, 1), moved(name, 2)))
    return Problem("C[i,j] = A[i,j] * B[i,j] + D[i,j]", "csr", {"A": A, "B": B, "D": D})


@workload("laplacian", "uniform small", "rmat small", "bcsstk16")
def spgemm(name: str) -> Problem:
    operands = {"A": Sparse(matrix(name)), "B": Sparse(matrix(name))}
    return Problem("C[i,j] = A[i,k] * B[k,j]", "csr", operands)


@workload(*TENSORS)
def ttv(name: str) -> Problem:
    X = tensor(name)
    return Problem("Y[i,j] = X[i,j,k] * c[k]", "csr", {"X": X, "c": values(X.view.shape[2])})


@workload(*TENSORS)
def mttkrp(name: str) -> Problem:
    X = tensor(name)
    B, C = (values(n, 16) for n in X.view.shape[1:])
    return Problem("M[i,r] = X[i,j,k] * B[j,r] * C[k,r]", None, {"X": X, "B": B, "C": C})


@workload("rmat small", "bcsstk16")
def bsr_spmv(name: str) -> Problem:
    A = blocked(name)
    return Problem(SPMV, None, {"A": A, "x": values(A.view.shape[1])})


@workload("rmat small", "bcsstk16")
def bsr_spmm(name: str) -> Problem:
    A = blocked(name)
    return Problem(SPMM, None, {"A": A, "U": values(A.view.shape[1], 32)})


@workload("1024 by 32", "1024 by 256")
def matmul_2_4(name: str) -> Problem:
    side, width = map(int, name.split(" by "))
    kept = np.random.default_rng(7).random((side, side // 4, 4)).argsort() < 2
    A = Sparse(values(side, side) * kept.reshape(side, side), "2:4")
    return Problem(SPMM, None, {"A": A, "U": values(side, width)})
