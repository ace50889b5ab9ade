"""Torch tensors that are not just their memory, traces, and buffers that change under a call."""

import importlib

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.base.fingerprint import fingerprint

torch = pytest.importorskip("torch")
compute = importlib.import_module("coiterate.torch").compute
make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
forward_ad = torch.autograd.forward_ad
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

DENSE = np.array([[0.0, 2, 1], [3, 4, 0], [0, 0, 5]])
A = co.astensor(DENSE, "csr")
SPMV = "y[i] = A[i,j] * x[j]"

READERS = {
    "coiterate.torch": lambda x: compute(SPMV, A=A, x=x).numpy(),
    "co.compute": lambda x: co.compute(SPMV, A=A, x=x),
    "co.astensor": lambda x: DENSE @ co.astensor(x).toarray(),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


def vector(requires_grad=False):
    return torch.tensor([1.0, 2, 3], dtype=torch.float64, requires_grad=requires_grad)


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(2.0, dtype=torch.float64))

    def forward(self, x):
        return x + compute(SPMV, A=A, x=self.scale * x)


@each_reader
def test_values_that_torch_only_flags_are_read(read):
    complexes = torch.tensor([1 + 2j, 3j, -1])
    for x in torch._efficientzerotensor(4)[1:], complexes.conj(), complexes.conj().imag:
        np.testing.assert_array_equal(read(x), DENSE @ x.clone().numpy())


def test_a_cotangent_without_memory_is_zero():
    x = vector(requires_grad=True)
    litter = [np.full(3, 7.0) for _ in range(64)]  # what fresh memory will then hold
    del litter
    compute(SPMV, A=A, x=x).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


@each_reader
def test_a_subclass_with_memory_of_its_own_is_read(read):
    tagged = vector().as_subclass(type("Tagged", (torch.Tensor,), {}))
    assert read(tagged).tolist() == [7, 11, 15]


def with_storage_of(n_bytes):
    x = vector()
    x.untyped_storage().resize_(n_bytes)
    return x


@each_reader
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.masked.masked_tensor(vector(), vector() > 1), "MaskedTensor"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(vector()), "FakeTensor"),
        (lambda: vector().to("meta"), "on meta"),
        (lambda: torch.nested.nested_tensor([vector()]), "nested"),
        (lambda: with_storage_of(0), "freed"),
        (lambda: with_storage_of(23), "too short"),
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(read, make, cause):
    with pytest.raises(TypeError, match=cause):
        read(make())


def test_what_hides_a_tensors_memory_is_refused_by_name():
    def product(x):
        return compute(SPMV, A=A, x=x)

    with pytest.raises(TypeError, match="vectorize=True"):
        torch.autograd.functional.jacobian(product, vector(), vectorize=True)
    with pytest.raises(RuntimeError, match="Functionalize"):
        torch.func.functionalize(product)(vector())
    with pytest.raises(TypeError, match=r"coiterate\.torch\.compute"):
        torch.vmap(lambda x: co.compute(SPMV, A=A, x=x))(vector()[None])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_tangent_is_never_dropped(requires_grad):
    x, matrix = vector(requires_grad), torch.tensor(DENSE).to_sparse()
    with forward_ad.dual_level():
        y = compute(SPMV, A=matrix, x=forward_ad.make_dual(x, 2 * vector()))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [14, 22, 30]
        with pytest.raises(TypeError, match="forward mode"):
            co.compute(SPMV, A=A, x=forward_ad.make_dual(vector(), vector()))
        with pytest.raises(TypeError, match="forward mode for a sparse result"):
            compute("P[i,j] = A[i,j] * x[j]", A=A, x=forward_ad.make_dual(x, vector()))


def test_a_cotangents_tangent_is_never_dropped():
    y = compute(SPMV, A=A, x=(x := vector(requires_grad=True)))
    with forward_ad.dual_level():
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(vector(), 2 * vector()))
        assert forward_ad.unpack_dual(gradient).tangent.tolist() == [12, 20, 32]


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    "trace",
    [
        torch.jit.trace,
        lambda layer, x: torch.fx.symbolic_trace(layer),
        lambda layer, x: make_fx(layer)(x),
        lambda layer, x: make_fx(layer, pre_dispatch=True)(x),
        lambda layer, x: torch.export.export(layer, (x,), strict=False),
    ],
)
def test_a_trace_is_refused(trace, grad):
    with torch.set_grad_enabled(grad), pytest.raises(RuntimeError, match="cannot be traced"):
        trace(Layer(), vector())


def test_a_compiled_model_follows_its_input():
    layer = Layer()

    @torch.compile(backend="aot_eager")
    def step(x):
        y = layer(x)
        y.sum().backward()
        return y

    for factor in 1, 10, -2:
        layer.zero_grad()
        assert step(factor * vector()).tolist() == [15 * factor, 24 * factor, 33 * factor]
        assert layer.scale.grad == 33 * factor


REFILLS = {
    "copy_": lambda old, new: old.copy_(torch.tensor(new)),
    "data": lambda old, new: old.data.copy_(torch.tensor(new)),
    "numpy": lambda old, new: np.copyto(old.numpy(), new),
}


@pytest.mark.parametrize("refill", REFILLS.values(), ids=REFILLS)
@pytest.mark.parametrize("ndim", [2, 3])
def test_refilled_edges_are_read_again(refill, ndim):
    rng, shape = np.random.default_rng(0), (4,) * ndim
    edges = torch.tensor(np.array(np.unravel_index([0, 1, 5, 6, 11], shape)))
    graph = torch.sparse_coo_tensor(edges, torch.arange(1.0, 6), shape)
    text = f"Y[j,i] = A[i,j{',k' * (ndim == 3)}]**2"
    for _ in range(6):
        expected = (graph.to_dense() ** 2).reshape(4, 4, -1).sum(2).T
        assert compute(text, A=graph, Y="dense").tolist() == expected.tolist()
        refill(edges, rng.integers(0, 4, edges.shape))
    refill(edges, np.full(edges.shape, 4))
    with pytest.raises(co.FormatError):
        compute(text, A=graph)


@pytest.mark.parametrize("refill", REFILLS.values(), ids=REFILLS)
def test_refilled_columns_are_validated_again(refill):
    columns = torch.tensor([0, 1, 2])
    graph = torch.sparse_csr_tensor(torch.tensor([0, 2, 3, 3]), columns, vector(), (3, 3))
    assert compute("s = A[i,j]**2", A=graph) == 14
    refill(columns, [1, 1, 2])
    assert compute("s = A[i,j]**2", A=graph) == 18


def test_a_sparse_gradient_has_indices_of_its_own():
    matrix = torch.tensor(DENSE).to_sparse().requires_grad_()
    (gradient,) = torch.autograd.grad(compute("s = A[i,j]**2", A=matrix), matrix)
    assert gradient.t_().to_dense().tolist() == (2 * DENSE.T).tolist()
    assert matrix.to_dense().tolist() == DENSE.tolist()


def changeable_matrices():
    """Gives matrices equal to DENSE, each with a buffer in which changing item 0 changes it."""
    for array in DENSE.copy(), np.asfortranarray(DENSE), np.repeat(DENSE, 2, 1)[:, ::2]:
        yield array, array
    for format in "csr", "csc", "coo", "bsr":
        matrix = sp.csr_array(DENSE).asformat(format)
        yield matrix, matrix.data
    yield (matrix := sp.csr_array(DENSE)), matrix.indices
    yield (tensor := A.copy()), tensor.values
    yield (tensor := co.astensor(np.vstack([DENSE] * 2), "csr"))[3:], tensor.values[5:]
    yield (tensor := co.astensor(DENSE[::-1], "dcsr"))[::-1], tensor.values
    for part in 0, 1:
        parts = torch.tensor(np.array(DENSE.nonzero())), torch.tensor(DENSE[DENSE != 0])
        yield torch.sparse_coo_tensor(*parts, (3, 3), check_invariants=True), parts[part].numpy()


@pytest.mark.parametrize("case", range(len(list(changeable_matrices()))))
def test_a_change_before_the_backward_pass_is_refused(case):
    matrix, buffer = list(changeable_matrices())[case]
    x = vector(requires_grad=True)
    loss = compute(SPMV, A=matrix, x=x).sum()
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [3, 6, 6]
    buffer[(0,) * buffer.ndim] += 1
    with pytest.raises(RuntimeError, match=r"operand A .* modified in place"):
        loss.backward()


def test_a_scalar_array_is_watched_too():
    scale = np.array(2.0)
    loss = compute("s = c * x[i]", c=scale, x=vector(requires_grad=True))
    scale[()] = 3
    with pytest.raises(RuntimeError, match="operand c"):
        loss.backward()


def test_replaced_buffers_do_not_reach_the_backward_pass():
    matrix, weights, x = sp.csr_array(DENSE), [1.0, 1, 1], vector(requires_grad=True)
    loss = compute("s = w[i] * A[i,j] * x[j]", A=matrix, w=weights, x=x)
    matrix.data, weights[0] = 2 * matrix.data, 9.0
    loss.backward()
    assert x.grad.tolist() == [3, 6, 6]


@pytest.mark.parametrize("wrap", [lambda matrix: matrix, co.astensor])
def test_scipy_may_sort_a_matrix_before_the_backward_pass(wrap):
    matrix = sp.csr_array(([1.0, 2, 4, 3, 5], [2, 1, 1, 0, 2], [0, 2, 4, 5]))
    x = vector(requires_grad=True)
    loss = compute(SPMV, A=wrap(matrix), x=x).sum()
    assert matrix.max() == 5 and matrix.indices.tolist() == [1, 2, 0, 1, 2]
    loss.backward()
    assert x.grad.tolist() == [3, 6, 6]


@pytest.mark.parametrize("format", [None, "csr", "csc"])
@pytest.mark.parametrize("index_array", [np.array, torch.tensor])
def test_a_minibatch_watches_only_the_rows_that_it_gathers(format, index_array):
    table = np.ones((100, 3)) if format is None else co.astensor(np.ones((100, 3)), format)
    values, x = getattr(table, "values", table), vector(requires_grad=True)
    loss = compute("s = T[g[r], j] * x[j]", T=table, g=index_array([7, 0, 7]), x=x)
    values[-1] = 5
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [3, 3, 3]
    values[0] = 5
    with pytest.raises(RuntimeError, match="operand T"):
        loss.backward()


@pytest.mark.parametrize("dtype", [np.int8, np.float32, np.float64])
@pytest.mark.parametrize("step", [1, -1, 3])
def test_a_fingerprint_shows_any_change_of_sign_or_order(dtype, step):
    items = np.arange(1, 71).astype(dtype)
    view = np.repeat(items, abs(step))[::step]
    found = [fingerprint([view])]
    for first in range(len(view)):
        for second in range(first, len(view)):
            before = view.copy()
            view[[first, second]] *= -1
            found.append(fingerprint([view]))
            if first != second:
                view[[first, second]] = before[[second, first]]
                found.append(fingerprint([view]))
            view[:] = before
    assert len(set(found)) == len(found)
    assert fingerprint([np.broadcast_to(view, (10**12, len(view)))]) == found[0]


def test_labels_that_are_refilled_unnoticed_never_read_past_the_cotangent():
    labels, x = np.array([0, 1, 1]), vector(requires_grad=True)
    totals = compute("y[g[i]] = x[i]", x=x, g=torch.from_numpy(labels))
    labels[2] = 5000
    with pytest.raises(RuntimeError, match="modified in place"):
        totals.sum().backward()
