"""PDE solvers, finite elements and quantum dynamics, beside SciPy, NumPy and torch."""

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import cg

import coiterate as co
from bench.field import samples
from bench.field.samples import (
    box_stencil,
    in_order,
    laplacian,
    per_entry,
    spin_chain,
    uniform,
    weighted,
)
from bench.harness import Planned, Race, case

MATRIX_VECTOR = "y[i] = A[i,j] * x[j]"
MATRIX_MATRIX = "Y[i,k] = A[i,j] * X[j,k]"


def elasticity(side):
    return samples.blocked(box_stencil(side), 3)


def unsorted_product():
    """What SciPy's own product returns: CSR with unsorted rows."""
    factor = samples.random_matrix(100_000, 100_000, 400_000)
    return factor @ factor.T


def random_triplets():
    """COO in the order in which the entries came."""
    coords = [samples.integers(100_000, 1_000_000, seed).astype(np.int32) for seed in (0, 1)]
    return sp.coo_array((uniform(1_000_000), coords), shape=(100_000, 100_000))


# Products with vectors and blocks of vectors


@case("kernels", "float64", dtype=np.float64, index_dtype=np.int32)
@case("kernels", "float32", dtype=np.float32, index_dtype=np.int32)
@case("kernels", "int64_indices", dtype=np.float64, index_dtype=np.int64)
def spmv(dtype, index_dtype):
    matrix = samples.with_index_dtype(box_stencil(44).astype(dtype), index_dtype)
    vector = uniform(matrix.shape[0], dtype=dtype)
    theirs = samples.to_torch(matrix)
    ours = Planned(MATRIX_VECTOR, A=matrix, x=vector)
    return Race(
        ours, scipy=lambda: matrix @ vector, torch=lambda: theirs @ torch.from_numpy(vector)
    )


@case("kernels", "float32_by_float64", generate=lambda: box_stencil(44).astype(np.float32))
@case("operands", "coo", generate=lambda: box_stencil(44).tocoo())
@case("operands", "unsorted_coo", generate=random_triplets)
@case("operands", "bsr3", generate=lambda: elasticity(22))
@case("operands", "unsorted", generate=unsorted_product)
def spmv_of(generate):
    matrix = generate()
    vector = uniform(matrix.shape[0])
    return Race(Planned(MATRIX_VECTOR, A=matrix, x=vector), scipy=lambda: matrix @ vector)


@case("operands")
def spmv_of_scipy_dia():
    matrix = laplacian(60, 3).todia()
    vector = uniform(matrix.shape[0])
    return Race(
        lambda: co.compute(MATRIX_VECTOR, A=matrix, x=vector), scipy=lambda: matrix @ vector
    )


@case("planner")
def spmv_of_active_rows():
    matrix = box_stencil(44)
    vector = uniform(matrix.shape[0])
    active = uniform(matrix.shape[0], seed=1) < 0.02

    def peer():
        rows = np.flatnonzero(active)
        result = np.zeros_like(vector)
        result[rows] = matrix[rows] @ vector
        return result

    ours = Planned("y[i] = where(m[i], sum(j, A[i,j] * x[j]), 0)", A=matrix, x=vector, m=active)
    return Race(ours, scipy=peer)


@case("planner")
def spmv_of_lower_half():
    lower = samples.canonical(sp.tril(box_stencil(44)))
    vector = uniform(lower.shape[0])
    ours = Planned("y[i] = L[i,j] * x[j] + L[j,i] * x[j]", L=lower, x=vector)
    return Race(ours, scipy=lambda: lower @ vector + lower.T @ vector)


@case("planner")
def spmv_of_sum():
    stiffness = box_stencil(36)
    mass = weighted(laplacian(36, 3))
    vector = uniform(mass.shape[0])
    ours = Planned("y[i] = (M[i,j] + 0.1 * K[i,j]) * x[j]", M=mass, K=stiffness, x=vector)
    return Race(ours, scipy=lambda: mass @ vector + 0.1 * (stiffness @ vector))


@case("kernels", "width3", width=3, dtype=np.float64, order="C")
@case("kernels", "width64_float32", width=64, dtype=np.float32, order="C")
@case("planner", "fortran_order", width=16, dtype=np.float64, order="F")
def spmm(width, dtype, order):
    matrix = box_stencil(36).astype(dtype)
    block = np.asarray(uniform(matrix.shape[0], width, dtype=dtype), order=order)
    theirs = samples.to_torch(matrix)
    ours = Planned(MATRIX_MATRIX, A=matrix, X=block)
    return Race(ours, scipy=lambda: matrix @ block, torch=lambda: theirs @ torch.from_numpy(block))


@case("operands", "csc", generate=lambda: box_stencil(36).tocsc(), width=16)
@case("operands", "bsr3", generate=lambda: elasticity(22), width=8)
def spmm_of(generate, width):
    matrix = generate()
    block = uniform(matrix.shape[0], width)
    return Race(Planned(MATRIX_MATRIX, A=matrix, X=block), scipy=lambda: matrix @ block)


@case("planner")
def dense_times_sparse():
    matrix = box_stencil(36)
    block = uniform(16, matrix.shape[0])
    return Race(
        Planned("Y[k,j] = X[k,i] * A[i,j]", A=matrix, X=block), scipy=lambda: block @ matrix
    )


@case("planner")
def rayleigh_ritz():
    matrix = laplacian(50, 3)
    basis = uniform(matrix.shape[0], 32)
    ours = Planned("H[a,b] = V[i,a] * A[i,j] * V[j,b]", A=matrix, V=basis)
    return Race(ours, scipy=lambda: basis.T @ (matrix @ basis))


@case("planner")
def kronecker_apply():
    matrix = laplacian(32, 2)
    field = uniform(1024, 1024)
    ours = Planned("Y[i,k] = A[i,j] * B[k,l] * X[j,l]", A=matrix, B=matrix, X=field, Y="dense")
    return Race(ours, scipy=lambda: (matrix @ field) @ matrix.T)


@case("kernels")
def dense_stencil():
    field = uniform(1502, 1502)
    inner = slice(1, -1)

    def peer():
        result = 4 * field[inner, inner]
        for neighbour in (field[:-2, inner], field[2:, inner], field[inner, :-2], field[inner, 2:]):
            result -= neighbour
        return result

    expression = "v[i,j] = 4 * u[i+1,j+1] - u[i,j+1] - u[i+2,j+1] - u[i+1,j] - u[i+1,j+2]"
    return Race(Planned(expression, u=field, i=1500, j=1500), numpy=peer)


# Operands as they come


@case("operands", "row_sums", operation=lambda matrix, vector: matrix.sum(1))
@case("operands", "slice_times_vector", operation=lambda matrix, vector: matrix[1000:6000] @ vector)
def unsorted(operation):
    matrix = unsorted_product()
    tensor = co.astensor(matrix.copy())  # Some of SciPy's methods sort their operand in place.
    vector = uniform(matrix.shape[0])
    return Race(lambda: operation(tensor, vector), scipy=lambda: operation(matrix, vector))


@case("operands")
def red_black_block_times_vector():
    matrix = laplacian(61, 3)
    tensor = co.astensor(matrix)
    vector = uniform(matrix.shape[0] // 2)
    return Race(lambda: tensor[::2, 1::2] @ vector, scipy=lambda: matrix[::2, 1::2] @ vector)


@case("operands")
def bsr_sum():
    first = elasticity(22)
    second = first * 2
    ours = Planned("C[i,j] = A[i,j] + B[i,j]", A=first, B=second, C="bsr(3,3)")
    return Race(ours, scipy=lambda: in_order(first + second))


@case("operands")
def bsr_product():
    matrix = elasticity(14)
    ours = Planned("C[i,j] = A[i,k] * A[k,j]", A=matrix, C="bsr(3,3)")
    return Race(ours, scipy=lambda: in_order(matrix @ matrix))


@case("kernels", "one_shape", sizes=[200] * 100)
@case("kernels", "changing_shapes", sizes=range(150, 250))
def small_spmv(sizes):
    matrices = [samples.random_matrix(250, 300, 1250)[:size] for size in sizes]
    tensors = [co.astensor(matrix) for matrix in matrices]
    vector = uniform(300)
    plan = co.plan(MATRIX_VECTOR, A=tensors[0], x=vector)
    return Race(
        lambda: tuple(plan(A=tensor, x=vector) for tensor in tensors),
        scipy=lambda: tuple(matrix @ vector for matrix in matrices),
    )


# Iterative solvers


@case("kernels")
def conjugate_gradients():
    matrix = laplacian(60, 3)
    tensor = co.astensor(matrix)
    right = uniform(matrix.shape[0])
    scale = 1 / matrix.diagonal()

    def start():
        return np.zeros_like(right), right.copy(), right * scale, right @ (right * scale)

    def ours():
        solution, residual, direction, energy = start()
        image = np.empty_like(right)
        for _ in range(20):
            co.compute("q[i] = A[i,j] * p[j]", A=tensor, p=direction, q=image)
            step = energy / co.compute("s = p[i] * q[i]", p=direction, q=image)
            co.compute("x[i] += a * p[i]", x=solution, a=step, p=direction)
            co.compute("r[i] += a * q[i]", r=residual, a=-step, q=image)
            previous = energy
            energy = co.compute("s = r[i] * d[i] * r[i]", r=residual, d=scale)
            names = {
                "o": direction,
                "p": direction,
                "d": scale,
                "r": residual,
                "b": energy / previous,
            }
            co.compute("o[i] = d[i] * r[i] + b * p[i]", **names)
        return solution

    def peer():
        solution, residual, direction, energy = start()
        for _ in range(20):
            image = matrix @ direction
            step = energy / (direction @ image)
            solution += step * direction
            residual -= step * image
            scaled = residual * scale
            previous = energy
            energy = residual @ scaled
            direction *= energy / previous
            direction += scaled
        return solution

    return Race(ours, scipy=peer)


@case("operands")
def scipy_solver_on_bsr():
    matrix = sp.bsr_array(sp.kron(laplacian(30, 3), np.eye(3) + 0.1), blocksize=(3, 3))
    tensor = co.astensor(matrix)
    right = uniform(matrix.shape[0])
    return Race(
        lambda: cg(tensor, right, maxiter=10)[0], scipy=lambda: cg(matrix, right, maxiter=10)[0]
    )


@case("kernels")
def axpy_in_place():
    solution = uniform(1_000_000)
    theirs = solution.copy()
    direction = uniform(1_000_000, seed=1)
    ours = Planned("x[i] += a * p[i]", x=solution, p=direction, a=0.5)
    return Race(ours, numpy=lambda: np.add(theirs, 0.5 * direction, out=theirs))


@case("kernels")
def dense_dot():
    first, second = uniform(2, 1_000_000)
    return Race(Planned("s = p[i] * q[i]", p=first, q=second), numpy=lambda: first @ second)


@case("kernels")
def jacobi_sweep():
    matrix = laplacian(60, 3)
    guess, right = uniform(2, matrix.shape[0])
    diagonal = matrix.diagonal()
    expression = "z[i] = x[i] + 0.7 * (b[i] - sum(j, A[i,j] * x[j])) / d[i]"
    ours = Planned(expression, A=matrix, x=guess, b=right, d=diagonal)
    return Race(ours, scipy=lambda: guess + 0.7 * (right - matrix @ guess) / diagonal)


@case("planner")
def jacobi_sweep_as_in_textbooks():
    matrix = laplacian(60, 3)
    guess, right = uniform(2, matrix.shape[0])
    expression = "z[i] = (b[i] - sum(j, where(i != j, A[i,j] * x[j], 0))) / A[i,i]"
    ours = Planned(expression, A=matrix, x=guess, b=right, z="dense")
    return Race(ours, scipy=lambda: guess + (right - matrix @ guess) / matrix.diagonal())


@case("kernels")
def block_jacobi():
    blocks = uniform(200_000, 3, 3)
    residual = uniform(200_000, 3)
    ours = Planned("z[n,a] = D[n,a,b] * r[n,b]", D=blocks, r=residual)
    return Race(ours, numpy=lambda: np.einsum("nab,nb->na", blocks, residual))


# Building operators


@case("planner")
def shift_diagonal():
    matrix = laplacian(60, 3)
    ours = Planned("C[i,j] = A[i,j] - 0.5 * (i == j)", A=matrix, C="csr")
    return Race(ours, scipy=lambda: matrix - 0.5 * sp.eye_array(matrix.shape[0], format="csr"))


@case("language")
def diagonal_matrix():
    vector = uniform(500_000)
    return Race(
        Planned("D[i,i] = x[i]", x=vector), scipy=lambda: sp.diags_array(vector, format="csr")
    )


@case("language")
def kronecker_product():
    outer = laplacian(100, 2)
    inner = weighted(laplacian(4, 2))
    matrices = [samples.to_graphblas(matrix) for matrix in (outer, inner)]
    return Race(
        Planned("C[16*i + k, 16*j + l] = A[i,j] * B[k,l]", A=outer, B=inner),
        scipy=lambda: in_order(sp.kron(outer, inner, "csr")),
        graphblas=lambda: matrices[0].kronecker(matrices[1]).new(),
    )


@case("language")
def same_pattern_axpy_in_place():
    mass = box_stencil(40)
    stiffness = weighted(mass, seed=1)
    theirs = weighted(mass, seed=1)

    def peer():
        theirs.data += 0.1 * mass.data
        return theirs

    return Race(Planned("K[i,j] += 0.1 * M[i,j]", K=stiffness, M=mass), numpy=peer)


@case("kernels")
def dirichlet_rows():
    matrix = laplacian(60, 3)
    fixed = uniform(matrix.shape[0]) < 0.05

    def peer():
        touched = per_entry(matrix, fixed) | fixed.take(matrix.indices)
        diagonal = samples.row_numbers(matrix) == matrix.indices
        return samples.with_values(matrix, np.where(touched, diagonal, matrix.data))

    expression = "C[i,j] = where(stored(A[i,j]), where(m[i] | m[j], i == j, A[i,j]), 0)"
    return Race(Planned(expression, A=matrix, m=fixed), numpy=peer)


@case("kernels")
def square_with_int64_indices():
    matrix = samples.with_index_dtype(laplacian(50, 3).astype(np.float32), np.int64)
    return Race(
        Planned("C[i,j] = A[i,k] * A[k,j]", A=matrix), scipy=lambda: in_order(matrix @ matrix)
    )


@case("kernels")
def galerkin_product():
    matrix = laplacian(54, 3)
    prolongator = samples.prolongator(54)
    ours = Planned("C[a,b] = P[i,a] * A[i,j] * P[j,b]", A=matrix, P=prolongator)
    return Race(ours, scipy=lambda: in_order(prolongator.T.tocsr() @ (matrix @ prolongator)))


@case("planner")
def smooth_prolongator():
    matrix = laplacian(54, 3)
    tentative = samples.aggregates(54)
    diagonal = matrix.diagonal()

    def peer():
        product = in_order(matrix @ tentative)
        product.data *= per_entry(product, 0.67 / diagonal)
        return tentative - product

    ours = Planned(
        "P[i,a] = T[i,a] - 0.67 * A[i,j] * T[j,a] / d[i]", A=matrix, T=tentative, d=diagonal
    )
    return Race(ours, scipy=peer)


@case("planner")
def strong_connections():
    matrix = box_stencil(40)

    def peer():
        sizes = abs(matrix.data)
        result = matrix.copy()
        result.data *= sizes >= per_entry(
            matrix, 0.5 * samples.reduce_rows(np.maximum, matrix, sizes, 0)
        )
        result.eliminate_zeros()
        return result

    expression = "S[i,j] = where(abs(A[i,j]) >= 0.5 * max(k, abs(A[i,k])), A[i,j], 0)"
    return Race(Planned(expression, A=matrix), scipy=peer)


# Finite elements


def mesh():
    elements = samples.hexahedra(28)
    return elements, uniform(len(elements), 8, 8), 29**3


def triplet_coords(elements):
    return np.repeat(elements, 8, axis=1).ravel(), np.tile(elements, 8).ravel()


@case("kernels")
def assemble_from_triplets():
    elements, local, size = mesh()
    coords = np.array(triplet_coords(elements))
    return Race(
        lambda: co.from_coords(coords, local.ravel(), (size, size), "csr"),
        scipy=lambda: sp.csr_array((local.ravel(), tuple(coords)), shape=(size, size)),
    )


@case("language")
def assemble():
    elements, local, size = mesh()
    ours = Planned("K[el[e,a], el[e,b]] = Ke[e,a,b]", el=elements, Ke=local)
    return Race(
        ours, scipy=lambda: sp.csr_array((local.ravel(), triplet_coords(elements)), (size, size))
    )


@case("language")
def reassemble():
    """About reuse: the peer keeps each term's slot, and we keep the Tensor."""
    elements, local, size = mesh()
    rows, columns = triplet_coords(elements)
    matrix = samples.from_pairs(rows, columns, (size, size))
    slots = np.unique(rows.astype(np.int64) * size + columns, return_inverse=True)[1]
    tensor = co.astensor(matrix)
    add = Planned("K[el[e,a], el[e,b]] += Ke[e,a,b]", K=tensor, el=elements, Ke=local)

    def ours():
        tensor.values[:] = 0
        return add()

    return Race(ours, numpy=lambda: samples.with_values(matrix, np.bincount(slots, local.ravel())))


@case("language")
def matrix_free():
    elements, local, size = mesh()
    vector = uniform(size)

    def peer():
        return np.bincount(
            elements.ravel(), np.einsum("eab,eb->ea", local, vector.take(elements)).ravel()
        )

    ours = Planned("y[el[e,a]] = sum(b, Ke[e,a,b] * x[el[e,b]])", el=elements, Ke=local, x=vector)
    return Race(ours, numpy=peer)


# Quantum dynamics


@case("kernels")
def chebyshev_step():
    hamiltonian = spin_chain(17)
    state, previous = uniform(2, hamiltonian.shape[0], dtype=complex)
    ours = Planned("y[i] = -2j * H[i,j] * x[j] + z[i]", H=hamiltonian, x=state, z=previous)
    return Race(ours, scipy=lambda: -2j * (hamiltonian @ state) + previous)


@case("kernels")
def expectation_value():
    hamiltonian = spin_chain(17)
    state = uniform(hamiltonian.shape[0], dtype=complex)
    ours = Planned("e = conj(x[i]) * H[i,j] * x[j]", H=hamiltonian, x=state)
    return Race(ours, scipy=lambda: np.vdot(state, hamiltonian @ state))


@case("planner")
def commutator_with_sparse():
    hamiltonian = spin_chain(14)
    other = weighted(hamiltonian, complex)
    ours = Planned("C[i,j] = -1j * (H[i,k] * B[k,j] - B[i,k] * H[k,j])", H=hamiltonian, B=other)
    return Race(ours, scipy=lambda: in_order(-1j * (hamiltonian @ other - other @ hamiltonian)))


@case("planner")
def commutator_with_dense():
    hamiltonian = spin_chain(10)
    density = uniform(1024, 1024, dtype=complex)
    expression = "C[i,j] = -1j * (H[i,k] * r[k,j] - r[i,k] * H[k,j])"
    ours = Planned(expression, H=hamiltonian, r=density, C="dense")
    return Race(ours, scipy=lambda: -1j * (hamiltonian @ density - density @ hamiltonian))
