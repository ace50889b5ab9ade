"""More scientific computing, beside the loop that a user would write by hand.

The operations were listed before any was timed. Each docstring names the library function that
performs it. The peer `numba` is a plain loop, compiled before the timing.
"""

import math

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from scipy.special import erfc

from bench.field import samples
from bench.field.by_hand import compiled
from bench.field.samples import canonical, integers, uniform, weighted, with_values
from bench.harness import Planned, Race, case

SEED = 41


def with_complex_values(matrix):
    return with_values(matrix, uniform(matrix.nnz, dtype=complex, seed=SEED))


# Algebraic multigrid


@case("loops")
def symmetric_strength():
    """pyamg's symmetric_strength_of_connection."""
    couplings = samples.box_stencil(30)
    couplings = with_values(couplings, couplings.data**3)
    matrix = canonical(sp.diags_array(couplings.sum(axis=1) + 0.1) - couplings)

    def loop(starts, columns, values, theta):
        diagonal = np.zeros(len(starts) - 1)
        for i in range(len(diagonal)):
            for p in range(starts[i], starts[i + 1]):
                if columns[p] == i:
                    diagonal[i] = values[p]
        new_starts, new_columns = np.zeros_like(starts), np.empty_like(columns)
        new_values, count = np.empty_like(values), 0
        for i in range(len(diagonal)):
            for p in range(starts[i], starts[i + 1]):
                j = columns[p]
                if i == j or values[p] ** 2 >= theta**2 * abs(diagonal[i] * diagonal[j]):
                    new_columns[count], new_values[count] = j, values[p]
                    count += 1
            new_starts[i + 1] = count
        return new_values[:count], new_columns[:count], new_starts

    def wrap(parts):
        return sp.csr_array(parts, shape=matrix.shape)

    strong = "(i == j) | (A[i,j]**2 >= theta**2 * abs(A[i,i] * A[j,j]))"
    return Race(
        Planned(f"S[i,j] = where({strong}, A[i,j], 0)", A=matrix, theta=0.04),
        numba=compiled(loop, matrix, 0.04, then=wrap),
    )


@case("loops")
def block_jacobi_sweep():
    """pyamg's block_jacobi on BSR, given the inverses of the diagonal blocks."""
    matrix = samples.blocked(samples.box_stencil(20), 3, seed=SEED)
    guess, load = uniform(2, 20**3, 3, seed=SEED)
    inverses = uniform(20**3, 3, 3, seed=SEED) / 40

    def loop(starts, columns, blocks, inverses, guess, load, omega):
        nodes, side = guess.shape
        result, residual = np.empty_like(guess), np.empty(side)
        for m in range(nodes):
            for a in range(side):
                residual[a] = load[m, a]
            for p in range(starts[m], starts[m + 1]):
                n = columns[p]
                if n != m:
                    for a in range(side):
                        total = 0.0
                        for c in range(side):
                            total += blocks[p, a, c] * guess[n, c]
                        residual[a] -= total
            for a in range(side):
                total = 0.0
                for c in range(side):
                    total += inverses[m, a, c] * residual[c]
                result[m, a] = (1 - omega) * guess[m, a] + omega * total
        return result

    expression = """
        r[m,a] = b[m,a] - sum(n, c, where(n != m, A[3*m + a, 3*n + c] * x[n,c], 0))
        y[m,a] = (1 - omega) * x[m,a] + omega * sum(c, D[m,a,c] * r[m,c])
    """
    return Race(
        Planned(expression, A=matrix, D=inverses, x=guess, b=load, omega=0.7),
        numba=compiled(loop, matrix, inverses, guess, load, 0.7),
    )


@case("loops")
def independent_set_round():
    """A round of pyamg's maximal_independent_set_parallel, for all vertices at once."""
    graph = samples.laplacian(55, 3)
    priorities, draws = uniform(2, graph.shape[0], seed=SEED)
    active = draws < 0.7

    def loop(starts, columns, active, priorities):
        result = active.copy()
        for i in range(len(active)):
            if active[i]:
                for p in range(starts[i], starts[i + 1]):
                    if active[columns[p]] and priorities[columns[p]] > priorities[i]:
                        result[i] = False
                        break
        return result

    expression = "s[i] = active[i] & ~any(j, stored(A[i,j]) & active[j] & (y[j] > y[i]))"
    return Race(
        Planned(expression, A=graph, active=active, y=priorities),
        numba=compiled(loop, graph.indptr, graph.indices, active, priorities),
    )


# Meshes


@case("loops")
def element_stiffness():
    """scikit-fem's BilinearForm._kernel for dot(grad(u), grad(v)), on tetrahedra."""
    slopes = uniform(15_000, 4, 4, 3, seed=SEED) - 0.5
    volumes = uniform(15_000, 4, seed=SEED)

    def loop(slopes, volumes):
        elements, shapes, points, dimensions = slopes.shape
        result = np.empty((elements, shapes, shapes))
        for e in range(elements):
            for a in range(shapes):
                for b in range(shapes):
                    total = 0.0
                    for q in range(points):
                        for d in range(dimensions):
                            total += slopes[e, a, q, d] * slopes[e, b, q, d] * volumes[e, q]
                    result[e, a, b] = total
        return result

    return Race(
        Planned("K[e,a,b] = G[e,a,q,d] * G[e,b,q,d] * dx[e,q]", G=slopes, dx=volumes),
        numba=compiled(loop, slopes, volumes),
    )


@case("loops")
def face_normals():
    """gpytoolbox's per_face_normals. The cross product is spelled as it is for einsum."""
    side = 320
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].ravel()
    faces = (corners[:, None] + [0, 1, side, 1, side + 1, side]).reshape(-1, 3)
    points = 0.5 * uniform(side**2, 3, seed=SEED)
    points[:, :2] += np.indices((side, side)).reshape(2, -1).T
    levi_civita = np.cross(np.eye(3)[:, None], np.eye(3))

    def loop(points, faces):
        result = np.empty((len(faces), 3))
        u, v = np.empty(3), np.empty(3)
        for f in range(len(faces)):
            for d in range(3):
                u[d] = points[faces[f, 1], d] - points[faces[f, 0], d]
                v[d] = points[faces[f, 2], d] - points[faces[f, 0], d]
            x = u[1] * v[2] - u[2] * v[1]
            y = u[2] * v[0] - u[0] * v[2]
            z = u[0] * v[1] - u[1] * v[0]
            length = np.sqrt(x * x + y * y + z * z)
            result[f, 0], result[f, 1], result[f, 2] = x / length, y / length, z / length
        return result

    expression = """
        u[f,d] = V[F[f,1], d] - V[F[f,0], d]
        v[f,d] = V[F[f,2], d] - V[F[f,0], d]
        n[f,a] = E[a,b,c] * u[f,b] * v[f,c]
        N[f,a] = n[f,a] / sqrt(sum(b, n[f,b]**2))
    """
    return Race(
        Planned(expression, V=points, F=faces, E=levi_civita), numba=compiled(loop, points, faces)
    )


@case("loops")
def divergence_on_cells():
    """MPAS-Ocean's divergence of normalVelocity, on a periodic mesh of hexagons with 40 levels."""
    own = np.arange(3 * 130**2, dtype=np.int32).reshape(130, 130, 3)
    shifts = (1, 0), (0, 1), (1, -1)
    others = [np.roll(own[..., side], shift, (0, 1)) for side, shift in enumerate(shifts)]
    edges = np.dstack([own, *others]).reshape(-1, 6)
    signs = np.tile([1.0, 1, 1, -1, -1, -1], (len(edges), 1))
    lengths, areas = 1 + uniform(own.size, seed=SEED), 2 + uniform(len(edges), seed=SEED)
    velocity = uniform(own.size, 40, seed=SEED) - 0.5

    def loop(edges, signs, lengths, areas, velocity):
        result = np.zeros((len(edges), velocity.shape[1]))
        for c in range(len(edges)):
            for s in range(edges.shape[1]):
                e = edges[c, s]
                weight = signs[c, s] * lengths[e] / areas[c]
                for k in range(velocity.shape[1]):
                    result[c, k] -= weight * velocity[e, k]
        return result

    expression = "D[c,k] = -sum(s, way[c,s] * dv[edge[c,s]] * U[edge[c,s], k]) / area[c]"
    return Race(
        Planned(expression, edge=edges, way=signs, dv=lengths, area=areas, U=velocity),
        numba=compiled(loop, edges, signs, lengths, areas, velocity),
    )


# Power systems and quantum systems


@case("loops")
def power_by_angle():
    """PYPOWER's dSbus_dV: the derivatives of the injected power by the voltage angles."""
    buses = 80_000
    random = np.random.default_rng(SEED)
    first = np.r_[np.arange(buses), random.integers(buses, size=buses // 3)]
    second = (first + random.geometric(0.05, len(first))) % buses
    lines = samples.from_pairs(first, second, (buses, buses))
    admittances = with_complex_values(canonical(lines + lines.T + sp.eye_array(buses)))
    voltages = np.exp(0.3j * uniform(buses, seed=SEED))

    def loop(starts, columns, values, voltages):
        result = np.empty_like(values)
        for i in range(len(voltages)):
            current, diagonal = 0j, -1
            for p in range(starts[i], starts[i + 1]):
                term = values[p] * voltages[columns[p]]
                current += term
                result[p] = -1j * voltages[i] * np.conj(term)
                if columns[p] == i:
                    diagonal = p
            result[diagonal] += 1j * voltages[i] * np.conj(current)
        return result

    def wrap(values):
        return with_values(admittances, values)

    expression = """
        I[i] = sum(k, Y[i,k] * V[k])
        D[i,j] = 1j * V[i] * conj((i == j) * I[i] - Y[i,j] * V[j])
    """
    return Race(
        Planned(expression, Y=admittances, V=voltages, D="csr"),
        numba=compiled(loop, admittances, voltages, then=wrap),
    )


def density_matrix(length):
    """A sparse matrix with the entries of a spin chain's Hamiltonian, and as many others."""
    size = 1 << length
    others = samples.random_matrix(size, size, 4 * size, SEED)
    return with_complex_values(canonical(samples.spin_chain(length) + others + others.T))


@case("loops")
def expectation_in_mixed_state():
    """QuTiP's expect_csr of a density matrix: the trace of a product."""
    operator, state = samples.spin_chain(14), density_matrix(14)

    def loop(starts, columns, values, state_starts, state_columns, state_values):
        result = 0j
        for i in range(len(starts) - 1):
            for p in range(starts[i], starts[i + 1]):
                j = columns[p]
                for q in range(state_starts[j], state_starts[j + 1]):
                    if state_columns[q] == i:
                        result += values[p] * state_values[q]
                        break
        return result

    return Race(
        Planned("e = H[i,j] * R[j,i]", H=operator, R=state),
        numba=compiled(loop, operator, state),
    )


@case("loops")
def partial_trace():
    """QuTiP's ptrace_csr_dense, over the last 7 of 15 spins."""
    state = density_matrix(15)

    def loop(starts, columns, values, traced):
        kept = (len(starts) - 1) // traced
        result = np.zeros((kept, kept), np.complex128)
        for i in range(len(starts) - 1):
            a, k = divmod(i, traced)
            for p in range(starts[i], starts[i + 1]):
                if columns[p] % traced == k:
                    result[a, columns[p] // traced] += values[p]
        return result

    return Race(
        Planned("S[a,b] = sum(k, R[128*a + k, 128*b + k])", R=state, k=128, S="dense"),
        numba=compiled(loop, state, 128),
    )


# Atoms


def atoms(side):
    """A shaken cubic lattice, and the pairs within 2.8 of each other, both ways and in order."""
    points = 1.1 * np.indices((side,) * 3).reshape(3, -1).T + 0.2 * uniform(side**3, 3, seed=SEED)
    half = KDTree(points).query_pairs(2.8, output_type="ndarray")
    pairs = np.r_[half, half[:, ::-1]]
    return np.ascontiguousarray(points), pairs[np.lexsort(pairs.T[::-1])]


@case("loops")
def lennard_jones_forces():
    """ASE's LennardJones.calculate, from a neighbour list that reaches past the cutoff."""
    points, pairs = atoms(18)
    first, second = pairs.T.copy()

    def loop(points, first, second, cutoff):
        forces = np.zeros_like(points)
        for p in range(len(first)):
            i, j, squared = first[p], second[p], 0.0
            for d in range(3):
                squared += (points[j, d] - points[i, d]) ** 2
            if squared <= cutoff**2:
                sixth = (1 / squared) ** 3
                pull = -24 * (2 * sixth**2 - sixth) / squared
                for d in range(3):
                    forces[i, d] += pull * (points[j, d] - points[i, d])
        return forces

    expression = """
        D[p,d] = X[j[p], d] - X[i[p], d]
        r2[p] = sum(d, D[p,d]**2)
        c6[p] = where(r2[p] <= rc**2, (1 / r2[p])**3, 0)
        F[i[p], d] = -24 * (2 * c6[p]**2 - c6[p]) / r2[p] * D[p,d]
    """
    return Race(
        Planned(expression, X=points, i=first, j=second, rc=2.5),
        numba=compiled(loop, points, first, second, 2.5),
    )


@case("loops")
def screened_potential():
    """torch-pme's Calculator._compute_rspace: Ewald's sum in real space, with a full list."""
    points, pairs = atoms(16)
    distances = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
    charges = uniform(len(points), seed=SEED) - 0.5

    def loop(pairs, distances, charges, width):
        result = np.zeros_like(charges)
        for p in range(len(pairs)):
            screened = math.erfc(distances[p] / width) / distances[p]
            result[pairs[p, 0]] += 0.5 * charges[pairs[p, 1]] * screened
        return result

    expression = "V[pair[p,0]] = 0.5 * q[pair[p,1]] * erfc(r[p] / width) / r[p]"
    return Race(
        Planned(expression, pair=pairs, r=distances, q=charges, width=0.8, erfc=erfc),
        numba=compiled(loop, pairs, distances, charges, 0.8),
    )


# Markov chains and tensor decompositions


@case("loops")
def reversible_estimate_step():
    """An iteration of deeptime's mle_trev_sparse, on the symmetrised counts in COO."""
    counts = weighted(samples.clustered_graph(50_000, SEED), seed=SEED)
    both_ways = canonical(counts + counts.T).tocoo()
    visits, guess = counts.sum(axis=1), (0.5 + uniform(50_000, seed=SEED)) / 50_000

    def loop(rows, columns, values, visits, guess):
        result = np.zeros_like(guess)
        for p in range(len(values)):
            i, j = rows[p], columns[p]
            result[j] += values[p] / (visits[i] / guess[i] + visits[j] / guess[j])
        return result / result.sum()

    expression = "z[j] = sum(i, C[i,j] / (c[i] / x[i] + c[j] / x[j])); y[j] = z[j] / sum(k, z[k])"
    return Race(
        Planned(expression, C=both_ways, c=visits, x=guess),
        numba=compiled(loop, *both_ways.coords, both_ways.data, visits, guess),
    )


@case("loops")
def sampled_logit_loss():
    """pyttb's gcp.fg_est.estimate: the Bernoulli loss of a rank-8 model on weighted samples."""
    shape, count = (20_000, 5000, 300), 100_000
    places = np.stack([integers(size, count, SEED) for size in shape], axis=1)
    A, B, C = (uniform(size, 8, seed=SEED) - 0.3 for size in shape)
    seen = (np.arange(count) < count // 2).astype(np.float64)
    weights = np.where(seen, 10.0, 6e5)

    def loop(places, seen, weights, A, B, C):
        result = 0.0
        for n in range(len(places)):
            i, j, k, model = places[n, 0], places[n, 1], places[n, 2], 0.0
            for r in range(A.shape[1]):
                model += A[i, r] * B[j, r] * C[k, r]
            result += weights[n] * (np.log(np.exp(model) + 1) - seen[n] * model)
        return result

    expression = """
        m[n] = sum(r, A[s[n,0], r] * B[s[n,1], r] * C[s[n,2], r])
        f = sum(n, w[n] * (log(exp(m[n]) + 1) - x[n] * m[n]))
    """
    return Race(
        Planned(expression, s=places, x=seen, w=weights, A=A, B=B, C=C),
        numba=compiled(loop, places, seen, weights, A, B, C),
    )


# Linear and quadratic programs


def constraints():
    matrix = samples.random_matrix(60_000, 100_000, 600_000, SEED)
    return with_values(matrix, (matrix.data - 0.6) * 10 ** (2 * uniform(matrix.nnz, seed=SEED)))


@case("loops")
def equilibrate_in_place():
    """A step of Ruiz's scaling of the constraints in OSQP's scale_data, on CSC."""
    ours, looped = constraints().tocsc(), constraints().tocsc()

    def loop(starts, rows, values, height):
        by_row, by_column = np.zeros(height), np.zeros(len(starts) - 1)
        for j in range(len(by_column)):
            for p in range(starts[j], starts[j + 1]):
                by_row[rows[p]] = max(by_row[rows[p]], abs(values[p]))
                by_column[j] = max(by_column[j], abs(values[p]))
        by_row = 1 / np.sqrt(np.maximum(by_row, 1e-4))
        by_column = 1 / np.sqrt(np.maximum(by_column, 1e-4))
        for j in range(len(by_column)):
            for p in range(starts[j], starts[j + 1]):
                values[p] *= by_row[rows[p]] * by_column[j]

    expression = """
        e[i] = 1 / sqrt(maximum(max(j, abs(A[i,j])), 1e-4))
        d[j] = 1 / sqrt(maximum(max(i, abs(A[i,j])), 1e-4))
        A[i,j] = e[i] * A[i,j] * d[j]
    """
    return Race(
        Planned(expression, A=ours),
        numba=compiled(loop, looped, looped.shape[0], then=lambda _: looped),
    )


@case("loops")
def least_activities():
    """HiGHS's computeMinActivity: each row's finite least terms, and how many are infinite."""
    matrix = constraints()
    lower, upper = uniform(2, matrix.shape[1], seed=SEED)
    lower, upper = np.where(lower < 0.05, -np.inf, -lower), np.where(upper < 0.2, np.inf, upper)
    terms = "T[i,j] = A[i,j] * where(A[i,j] < 0, u[j], l[j])"
    names = {"A": matrix, "l": lower, "u": upper}
    finite = Planned(f"{terms}; m[i] = sum(j, where(isinf(T[i,j]), 0, T[i,j]))", **names)
    infinite = Planned(f"{terms}; n[i] = sum(j, isinf(T[i,j]))", **names)

    def loop(starts, columns, values, lower, upper):
        sums, counts = np.empty(len(starts) - 1), np.empty(len(starts) - 1, np.int64)
        for i in range(len(sums)):
            total, count = 0.0, 0
            for p in range(starts[i], starts[i + 1]):
                term = values[p] * (upper[columns[p]] if values[p] < 0 else lower[columns[p]])
                if np.isinf(term):
                    count += 1
                else:
                    total += term
            sums[i], counts[i] = total, count
        return sums, counts

    return Race(lambda: (finite(), infinite()), numba=compiled(loop, matrix, lower, upper))
