"""No object's value changes through another, except by the values that they are said to share.

Each case is a random sequence of SciPy's in-place methods, exports and calls, on a growing set of
matrices, Tensors, results, gradients and torch tensors. `SHARING_CASES=N` runs N of them.
"""

import copy
import os
import random
from dataclasses import dataclass, field

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co

N_CASES = int(os.environ.get("SHARING_CASES", "300"))
N_STEPS = 14
SIZE, ROOM = 6, 10  # a matrix starts at the first size, and never grows past the second
EVERY_CELL = np.ones((ROOM, ROOM), bool)

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:Sparse (CS|BS|inv).*:UserWarning"
)


@dataclass
class Family:
    """The objects that the manual says share one array of values."""

    has_parted: bool = False  # a matrix among them has replaced an array, so Tensors may refuse
    n_adoptions: int = 0
    n_exports: int = 0
    matrix_values: list = field(default_factory=list)  # what its matrices have held since

    @property
    def has_unseen_matrix(self):
        """A Tensor does not see the exports of one that was made apart from it."""
        return self.n_adoptions > 1 and self.n_exports > 0


@dataclass(eq=False)
class Item:
    """An object with the value that it should have, as the first of its family lies."""

    held: object
    family: Family
    is_transposed: bool = False
    expected: np.ndarray = None

    @property
    def kind(self):
        if isinstance(self.held, co.Tensor):
            return "tensor"
        return "matrix" if sp.issparse(self.held) else "torch"

    def placed(self, dense):
        dense = dense.T if self.is_transposed else dense
        cells = np.zeros((ROOM, ROOM), dense.dtype)
        cells[: dense.shape[0], : dense.shape[1]] = dense
        return cells

    def value(self):
        return self.placed(dense_of(self.held))

    def unchecked_value(self):
        """Reads a Tensor's buffers behind its back, since any use would let it notice a change."""
        if self.kind != "tensor":
            return self.value()
        held, buffers = self.held._unchecked, self.held._ownership.storage
        storage = type(held)(held.layout, held.shape, buffers.levels, buffers.values, False)
        return self.placed(co.Tensor._of(storage, self.held.fill_value).toarray())


def dense_of(held):
    if isinstance(held, co.Tensor):
        return held.toarray()
    if sp.issparse(held):
        return held.copy().toarray()  # which drops any tail that another matrix has left it
    return held.detach().to_dense().numpy()


class Case:
    def __init__(self, seed, torch):
        self.random, self.rng, self.torch = random.Random(seed), np.random.default_rng(seed), torch
        self.items, self.log = [], [f"seed {seed}"]

    def numbers(self, shape):
        """Whole numbers, so that sums are exact; seldom equal, but for the zeros."""
        zeros = self.rng.random(shape) < self.random.choice([0, 0.2, 0.7])
        return np.where(zeros, 0.0, self.rng.integers(1, 2**12, shape))

    def add(self, held, source=None, transposes=False):
        """Adds an object that shares the values of `source`, or else has its own."""
        item = Item(held, Family())
        if source is not None:
            item.family, item.is_transposed = source.family, source.is_transposed ^ transposes
        item.expected = item.unchecked_value()
        self.items.append(item)
        return item

    def add_matrix(self):
        format = self.random.choice(["csr", "csr", "csc", "bsr", "coo"])
        n_fibers = SIZE // 2 if format == "bsr" else SIZE
        positions = np.append(0, np.cumsum(self.rng.integers(0, 4, n_fibers))).astype(np.int32)
        coordinates = self.rng.integers(0, n_fibers, positions[-1], np.int32)
        values = self.numbers(len(coordinates))
        if format == "bsr":
            values = values[:, None, None] * [[1, 2], [3, 5]]
        kind = {"csc": sp.csc_array, "bsr": sp.bsr_array}.get(format, sp.csr_array)
        matrix = kind((values, coordinates, positions), shape=(SIZE, SIZE)).asformat(format)
        if self.random.random() < 0.5:  # or it is unsorted, perhaps with duplicates
            matrix.sum_duplicates()
        self.add(self.random.choice([kind, lambda m: m])(matrix).asformat(format))

    def run(self):
        self.add_matrix()
        adopt(self, self.items[0])
        share_looked_at = self.random.choice([0, 0.3, 1])
        for _ in range(N_STEPS):
            if not self.items:
                return
            self.step(self.random.choice(self.items))
            for item in list(self.items):
                if item.kind != "tensor" or self.random.random() < share_looked_at:
                    self.check(item)
        for item in list(self.items):
            self.check(item)

    def step(self, item):
        """Applies an action, which gives the cells that it may write in its family, if any."""
        action = self.random.choice(ACTIONS[item.kind] + WITH_TORCH[item.kind] * bool(self.torch))
        if item.kind == "tensor" and action is not drop and not self.check(item):
            return
        self.log.append(f"{action.__name__}({item.kind} {self.items.index(item)})")
        relatives = [other for other in self.items if other.family is item.family]
        intact = [o for o in relatives if np.array_equal(o.unchecked_value(), o.expected)]
        arrays = arrays_of(item.held) if item.kind == "matrix" else ()
        if item.kind == "matrix" and item.held.data.size > item.held.nnz:
            item.held.prune()  # another matrix has left it a tail, which SciPy would misread
        written = action(self, item)
        if action in OWN_VALUE_CHANGES:
            item.expected = item.unchecked_value()
        if written is not None:
            for other in intact:
                other.expected = np.where(written, other.unchecked_value(), other.expected)
        if item.kind == "matrix":
            kept = all(map(is_same_memory, arrays, arrays_of(item.held)))
            item.family.has_parted |= action is resize or not kept
        item.family.n_exports += action in (to_scipy, to_torch)
        if item.family.has_parted:
            item.family.matrix_values += [o.value() for o in relatives if o.kind != "tensor"]

    def check(self, item):
        """Gives whether the object is still of use."""
        family = item.family
        if item not in self.items:
            return False
        if item.kind == "torch" and not item.held.is_sparse and has_a_tail(item.held):
            self.items.remove(item)
            return False
        try:
            found = item.value()
        except co.FormatError:
            assert family.has_parted or family.has_unseen_matrix, self.log
            self.items.remove(item)
            return False
        if np.array_equal(found, item.expected):
            return True
        assert family.has_parted, self.log
        self.items.remove(item)
        if item.kind == "tensor":  # it may have followed its matrix
            followed = any(np.array_equal(found, value) for value in family.matrix_values)
            assert followed or family.has_unseen_matrix, self.log
            return False
        # Two matrices over the same arrays can spoil each other, as `A` and `A.T` can in SciPy.
        # A Tensor that was made from the spoilt one is then no better.
        for other in [o for o in self.items if o.family is family and o.kind == "tensor"]:
            if self.check(other):
                self.items.remove(other)
        return False


def has_a_tail(tensor):
    """Tells whether SciPy has dropped entries from the arrays that a torch tensor shares."""
    is_by_columns = "csc" in str(tensor.layout)
    positions = tensor.ccol_indices() if is_by_columns else tensor.crow_indices()
    return positions[-1] != len(tensor.values())


def arrays_of(matrix):
    if matrix.format == "coo":
        return matrix.data, *matrix.coords
    return matrix.data, matrix.indices, matrix.indptr


def is_same_memory(one, other):
    return one.ctypes.data == other.ctypes.data


# Actions on a SciPy matrix


def sort_indices(case, item):
    if item.held.format != "coo":
        item.held.sort_indices()


def sum_duplicates(case, item):
    item.held.sum_duplicates()


def eliminate_zeros(case, item):
    item.held.eliminate_zeros()


def prune(case, item):
    if item.held.format != "coo":
        item.held.prune()


def sort_unasked(case, item):
    item.held.max() if case.random.random() < 0.5 else abs(item.held)


def setdiag(case, item):
    if item.held.format == "bsr":
        return None
    item.held.setdiag(case.random.choice([0, 7]))
    return np.eye(ROOM, dtype=bool)


def assign_item(case, item):
    if item.held.format not in ("csr", "csc"):
        return None
    cell = tuple(map(case.random.randrange, item.held.shape))
    item.held[cell] = case.random.choice([0, 11])
    written = np.zeros(item.held.shape, bool)
    written[cell] = True
    return item.placed(written)


def resize(case, item):
    if item.held.format != "bsr":  # which SciPy resizes wrongly
        item.held.resize([case.random.choice([4, SIZE, SIZE, 8]) for _ in range(2)])


def write_data(case, item):
    item.held.data[...] = case.numbers(item.held.data.shape)
    return EVERY_CELL


def replace_data(case, item):
    item.held.data = case.numbers(item.held.data.shape)


def replace_indices(case, item):
    matrix = item.held
    if matrix.format == "coo":
        matrix.coords = tuple(column.copy() for column in matrix.coords)
    elif case.random.random() < 0.5:
        matrix.indices = matrix.indices.copy()
    else:
        matrix.indices = matrix.indices.astype(np.int64)
        matrix.indptr = matrix.indptr.astype(np.int64)


def adopt(case, item):
    item.family.n_adoptions += 1
    case.add(co.astensor(item.held), item)


# Actions on a matrix or a Tensor


def compute(case, item):
    text = case.random.choice(["R[i,j] = A[i,j]", "R[i,j] = 2 * A[i,j]", "R[i,j] = A[j,i]"])
    result = case.add(co.compute(text, A=item.held))
    operand = dense_of(item.held)
    expected = operand.T if "j,i" in text else 2 * operand if "2" in text else operand
    assert np.array_equal(result.held.toarray(), expected), case.log


def gradient(case, item):
    rows, columns = item.held.shape
    try:
        found = co.grad(
            "y[i] = A[i,j] * x[j]", "A", np.ones(rows), A=item.held, x=case.numbers(columns)
        )
    except co.FormatError as error:
        assert "duplicates" in str(error), case.log
    else:
        case.add(found)


def cast(case, item):
    dtype = np.float32 if item.held.dtype == float else float
    is_method = item.kind == "tensor" and case.random.random() < 0.5
    case.add(item.held.astype(dtype) if is_method else co.astensor(item.held, dtype=dtype))


def drop(case, item):
    case.items.remove(item)


# Actions on a Tensor


def to_scipy(case, item):
    case.add(item.held.to_scipy(), item)


def view(case, item):
    tensor = item.held
    if case.random.random() < 0.5:
        case.add(tensor.T, item, transposes=True)
    else:
        same = co.from_levels(tensor.format, tensor.shape, tensor.levels, tensor.values)
        choices = [same, tensor[:, :], copy.copy(tensor), co.astensor(tensor, fill_value=0)]
        case.add(case.random.choice(choices), item)


def array_function(case, item):
    functions = [np.negative, np.round, np.triu, co.Tensor.copy, co.Tensor.prune]
    case.add(case.random.choice([*functions, lambda t: np.concatenate([t])])(item.held))


def two_results(case, item):
    for result in np.modf(item.held):
        case.add(result)


def with_new_values(case, item):
    tensor = item.held
    values = case.numbers(tensor.values.shape)
    case.add(co.from_levels(tensor.format, tensor.shape, tensor.levels, values))


def assign_values(case, item):
    item.held.values = case.numbers(item.held.values.shape)
    return EVERY_CELL


def update_in_place(case, item):
    before = item.held.toarray()
    try:
        co.compute("X[i,j] = -X[i,j]", X=item.held)
    except co.FormatError as error:
        assert "duplicates" in str(error), case.log
        return None
    assert np.array_equal(item.held.toarray(), -before), case.log
    return EVERY_CELL


# Actions with torch


def to_torch(case, item):
    case.add(item.held.to_torch(), item)


def scale_torch(case, item):
    (item.held._values() if item.held.is_sparse else item.held.values()).neg_()
    return EVERY_CELL


def clear_torch(case, item):
    """Torch does this to the positions of CSR in place."""
    if item.held.layout == case.torch.sparse_csr:
        item.family.has_parted = True
        item.held.zero_()


def transpose_torch(case, item):
    """Torch does this to the indices of COO in place."""
    if item.held.is_sparse:
        item.held.t_()
        item.is_transposed ^= True


def torch_result(case, item):
    from coiterate.torch import compute

    case.add(compute("R[i,j] = 2 * A[i,j]", A=item.held))


def torch_gradient(case, item):
    from coiterate.torch import compute

    leaf = item.held.detach().requires_grad_()
    total = compute("s = A[i,j] * x[j]", A=leaf, x=case.numbers(leaf.shape[1]))
    (found,) = case.torch.autograd.grad(total, leaf)
    case.add(found.coalesce() if found.is_sparse else found)


ANY = [compute, gradient, cast, drop]
SCIPY = [sort_indices, sum_duplicates, eliminate_zeros, prune, sort_unasked, setdiag, assign_item]
SCIPY += [resize, write_data, replace_data, replace_indices]
ACTIONS = {
    "matrix": [*SCIPY, *SCIPY, eliminate_zeros, adopt, *ANY],
    "tensor": [
        *[to_scipy] * 5,
        *[view, view, array_function, two_results, with_new_values, assign_values, update_in_place],
        *ANY,
    ],
    "torch": [drop],
}
WITH_TORCH = {
    "matrix": [],
    "tensor": [to_torch] * 4,
    "torch": [adopt, scale_torch, clear_torch, transpose_torch, torch_result, torch_gradient],
}
OWN_VALUE_CHANGES = {setdiag, assign_item, resize, write_data, replace_data, clear_torch}


def test_no_value_changes_through_another_object():
    for seed in range(N_CASES):
        Case(seed, None).run()


def test_nor_through_a_torch_tensor():
    torch = pytest.importorskip("torch")
    for seed in range(N_CASES // 4):
        Case(seed, torch).run()
