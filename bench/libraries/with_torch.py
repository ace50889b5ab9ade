"""The best routes that we know through PyTorch, whose CSR kernels are MKL's on x86-64.

Its sparse sums and SpGEMM are left out: each call leaks about the size of its result, and both
took over twice as long as the fastest peer (SpGEMM with the sorting that it leaves undone).
"""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor

from bench.inputs import Entries
from bench.libraries.matricised import matricise
from bench.measure import Routes

warnings.filterwarnings("ignore", "Sparse (CS[RC] tensor support|invariant checks)")

set_threads = torch.set_num_threads


def convert(operand: Any) -> Any:
    if issparse(operand):
        buffers = operand.indptr, operand.indices, operand.data
        return torch.sparse_csr_tensor(*map(convert, buffers), size=operand.shape)
    # A copy, so that no contender finds its operands in cache from the turn before.
    return torch.from_numpy(operand.copy()) if isinstance(operand, np.ndarray) else operand


def _times_dense(A: Tensor, U: Tensor) -> Tensor:
    """Into an array of NumPy's, which has huge pages, and with no pass to clear it first."""
    Y = torch.from_numpy(np.empty((A.shape[0], U.shape[1])))
    return torch.addmm(Y, A, U, beta=0, out=Y)


def spmv(A: Tensor, x: Tensor) -> Routes:
    return {"mv": lambda: torch.mv(A, x)}


def spmv_transposed(A: Tensor, x: Tensor) -> Routes:
    return {"A.t() @ x": lambda: (A.t() @ x[:, None])[:, 0]}


def spmm(A: Tensor, U: Tensor) -> Routes:
    return {"addmm": lambda: _times_dense(A, U)}


def sddmm(A: Tensor, U: Tensor, V: Tensor) -> Routes:
    def sampled() -> Tensor:
        S = torch.sparse.sampled_addmm(A, U, V.T, beta=0)
        S.values().mul_(A.values())
        return S

    return {"sampled_addmm": sampled}


def multiply(A: Tensor, B: Tensor) -> Routes:
    return {"A * B": lambda: A * B}


skewed_multiply = multiply


def row_sums(A: Tensor) -> Routes:
    ones = torch.ones(A.shape[1], dtype=A.dtype)
    return {"A @ ones": lambda: torch.mv(A, ones)}


def transpose(A: Tensor) -> Routes:
    return {"to_sparse_csr": lambda: A.t().to_sparse_csr()}


def build(entries: Entries) -> Routes:
    listed = convert(entries.coords.astype(np.int64)), convert(entries.values), entries.shape
    return {"coalesce": lambda: torch.sparse_coo_tensor(*listed).coalesce().to_sparse_csr()}


def ttv(X: Entries, c: Tensor) -> Routes:
    flat = matricise(X)
    fibers = convert(flat.fibers)
    return {"matricised": lambda: flat.matrix(torch.mv(fibers, c).numpy())}


def mttkrp(X: Entries, B: Tensor, C: Tensor) -> Routes:
    flat = matricise(X)
    fibers, slices, columns = map(convert, flat[:3])
    return {
        "matricised": lambda: _times_dense(
            slices, _times_dense(fibers, C).mul_(B.index_select(0, columns))
        )
    }
