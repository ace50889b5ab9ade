"""Scientific computing, beside the loop that a user would write by hand.

The operations were listed before any was timed. Each docstring names a library that performs it.
The peer `numba` is a plain loop; where it is the only peer, the library runs such a loop.
"""

import graphblas as gb
import numpy as np
import scipy.sparse as sp
from graphblas import semiring

import coiterate as co
from bench.field import samples
from bench.field.by_hand import as_csr, compiled, on_pattern
from bench.field.samples import (
    canonical,
    in_order,
    pattern,
    per_entry,
    reduce_rows,
    row_numbers,
    uniform,
    weighted,
    with_values,
)
from bench.harness import Planned, Race, case

SEED = 21


def pruned(matrix, values):
    result = sp.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape)
    result.eliminate_zeros()
    return result


def diffusion(side=36):
    """A diagonally dominant 27-point operator with negative couplings of varied strength."""
    couplings = samples.box_stencil(side)
    couplings = with_values(couplings, couplings.data**3)
    couplings = couplings - sp.diags_array(couplings.diagonal())
    return canonical(sp.diags_array(couplings.sum(axis=1) + 0.1) - couplings)


def constraints():
    matrix = samples.random_matrix(100_000, 200_000, 1_000_000, SEED)
    return with_values(matrix, (matrix.data - 0.6) * 10 ** (2 * uniform(matrix.nnz, seed=SEED)))


def social():
    return samples.power_law_graph(15, seed=SEED)


# Algebraic multigrid


@case("loops")
def edge_lengths():
    """pyamg's distance_strength_of_connection."""
    matrix = diffusion()
    points = uniform(matrix.shape[0], 3, seed=SEED)

    def peer():
        rows, columns = row_numbers(matrix), matrix.indices
        squares = sum((points[rows, axis] - points[columns, axis]) ** 2 for axis in range(3))
        return with_values(matrix, np.maximum(np.sqrt(squares), 1e-6))

    def loop(starts, columns, values, points):
        lengths = np.empty(len(values))
        for i in range(len(starts) - 1):
            for p in range(starts[i], starts[i + 1]):
                total = 0.0
                for d in range(points.shape[1]):
                    total += (points[i, d] - points[columns[p], d]) ** 2
                lengths[p] = max(np.sqrt(total), 1e-6)
        return lengths

    expression = (
        "C[i,j] = where(stored(A[i,j]), maximum(sqrt(sum(d, (V[i,d] - V[j,d])**2)), 1e-6), 0)"
    )
    numba = compiled(loop, matrix, points, then=on_pattern(matrix))
    return Race(Planned(expression, A=matrix, V=points), numpy=peer, numba=numba)


@case("loops")
def norms_of_blocks():
    """pyamg's strength of connection on BSR, which starts from each block's Frobenius norm."""
    nodes = samples.box_stencil(20)
    matrix = samples.blocked(nodes, 3, seed=SEED)

    def loop(blocks):
        norms = np.empty(len(blocks))
        for p in range(len(blocks)):
            total = 0.0
            for a in range(blocks.shape[1]):
                for b in range(blocks.shape[2]):
                    total += blocks[p, a, b] ** 2
            norms[p] = np.sqrt(total)
        return norms

    return Race(
        Planned("N[m,n] = sqrt(sum(a, b, A[3*m + a, 3*n + b]**2))", A=matrix, a=3, b=3, N="csr"),
        numpy=lambda: with_values(nodes, np.sqrt((matrix.data**2).reshape(-1, 9).sum(axis=1))),
        numba=compiled(loop, matrix.data, then=on_pattern(nodes)),
    )


@case("loops")
def energy_gradient_on_pattern():
    """pyamg's energy minimisation: A @ P, only where P has entries."""
    matrix, interpolation = diffusion(), samples.prolongator(36)
    left, right = samples.to_graphblas(matrix), samples.to_graphblas(interpolation)

    def loop(starts, columns, values, p_starts, p_columns, p_values, width):
        result = np.zeros(len(p_values))
        place = np.full(width, -1)
        for i in range(len(starts) - 1):
            for q in range(p_starts[i], p_starts[i + 1]):
                place[p_columns[q]] = q
            for p in range(starts[i], starts[i + 1]):
                k = columns[p]
                for q in range(p_starts[k], p_starts[k + 1]):
                    if place[p_columns[q]] >= p_starts[i]:
                        result[place[p_columns[q]]] += values[p] * p_values[q]
        return result

    return Race(
        Planned(
            "G[i,c] = where(stored(P[i,c]), sum(k, A[i,k] * P[k,c]), 0)", A=matrix, P=interpolation
        ),
        scipy=lambda: in_order((matrix @ interpolation) * pattern(interpolation)),
        graphblas=lambda: left.mxm(right).new(mask=right.S),
        numba=compiled(
            loop, matrix, interpolation, interpolation.shape[1], then=on_pattern(interpolation)
        ),
    )


@case("loops")
def direct_interpolation():
    """pyamg's direct_interpolation for an M-matrix: the weights of the fine rows."""
    matrix = diffusion()
    coarse = uniform(matrix.shape[0], seed=SEED) < 0.25

    def peer():
        rows, diagonal = row_numbers(matrix), matrix.diagonal()
        weights = pruned(matrix, matrix.data * (coarse[matrix.indices] & ~coarse[rows]))
        weights.data *= per_entry(
            weights, (diagonal - matrix.sum(axis=1)) / weights.sum(axis=1) / diagonal
        )
        return weights

    def loop(starts, columns, values, coarse):
        new_starts, new_columns, new_values = (
            np.zeros_like(starts),
            np.empty_like(columns),
            np.empty_like(values),
        )
        count = 0
        for i in range(len(starts) - 1):
            if not coarse[i]:
                diagonal, every, chosen = 0.0, 0.0, 0.0
                for p in range(starts[i], starts[i + 1]):
                    if columns[p] == i:
                        diagonal = values[p]
                        continue
                    every += values[p]
                    if coarse[columns[p]]:
                        chosen += values[p]
                        new_columns[count], new_values[count] = columns[p], values[p]
                        count += 1
                for q in range(new_starts[i], count):
                    new_values[q] *= -every / chosen / diagonal
            new_starts[i + 1] = count
        return new_values[:count], new_columns[:count], new_starts

    expression = """
        alpha[i] = sum(k, where(k != i, A[i,k], 0)) / sum(k, where(c[k], A[i,k], 0))
        P[i,j] = where(c[j] & ~c[i], -A[i,j] * alpha[i] / A[i,i], 0)
    """
    numba = compiled(loop, matrix, coarse, then=as_csr(matrix.shape))
    return Race(Planned(expression, A=matrix, c=coarse), scipy=peer, numba=numba)


# Finite elements


@case("loops")
def load_vector():
    """scikit-fem's LinearForm.assemble."""
    elements = samples.hexahedra(45)
    source, volumes = uniform(2, len(elements), 8, seed=SEED)
    shapes = uniform(8, 8, seed=SEED)

    def loop(elements, source, volumes, shapes, size):
        load = np.zeros(size)
        for e in range(len(elements)):
            for a in range(elements.shape[1]):
                total = 0.0
                for q in range(source.shape[1]):
                    total += source[e, q] * volumes[e, q] * shapes[a, q]
                load[elements[e, a]] += total
        return load

    return Race(
        Planned(
            "b[el[e,a]] = f[e,q] * dx[e,q] * N[a,q]", el=elements, f=source, dx=volumes, N=shapes
        ),
        numpy=lambda: np.bincount(elements.ravel(), ((source * volumes) @ shapes.T).ravel()),
        numba=compiled(loop, elements, source, volumes, shapes, 46**3),
    )


@case("loops")
def gradients_at_quadrature_points():
    """scikit-fem's Basis.interpolate."""
    elements = samples.hexahedra(28)
    field = uniform(29**3, seed=SEED)
    slopes = uniform(len(elements), 8, 8, 3, seed=SEED)

    def loop(elements, field, slopes):
        result = np.zeros((len(elements), slopes.shape[2], slopes.shape[3]))
        for e in range(len(elements)):
            for a in range(elements.shape[1]):
                value = field[elements[e, a]]
                for q in range(slopes.shape[2]):
                    for d in range(slopes.shape[3]):
                        result[e, q, d] += value * slopes[e, a, q, d]
        return result

    return Race(
        Planned("G[e,q,d] = u[el[e,a]] * B[e,a,q,d]", u=field, el=elements, B=slopes),
        numpy=lambda: np.einsum("ea,eaqd->eqd", field[elements], slopes),
        numba=compiled(loop, elements, field, slopes),
    )


# Linear and quadratic programs


@case("loops")
def primal_dual_step():
    """One iteration of PDLP."""
    matrix = constraints()
    primal, cost, upper = uniform(3, matrix.shape[1], seed=SEED)
    dual, demand = uniform(2, matrix.shape[0], seed=SEED)
    tensor = co.astensor(matrix)

    def ours():
        names = {"A": tensor, "x": primal, "y": dual, "t": 0.01}
        moved = co.compute(
            "z[j] = clip(x[j] - t * (c[j] - sum(i, A[i,j] * y[i])), 0, u[j])",
            c=cost,
            u=upper,
            **names,
        )
        ascent = "w[i] = maximum(y[i] + t * (b[i] - sum(j, A[i,j] * (2 * z[j] - x[j]))), 0)"
        return moved, co.compute(ascent, b=demand, z=moved, **names)

    def peer():
        moved = np.clip(primal - 0.01 * (cost - matrix.T @ dual), 0, upper)
        return moved, np.maximum(dual + 0.01 * (demand - matrix @ (2 * moved - primal)), 0)

    def loop(starts, columns, values, primal, dual, cost, upper, demand):
        slope = cost.copy()
        for i in range(len(dual)):
            for p in range(starts[i], starts[i + 1]):
                slope[columns[p]] -= values[p] * dual[i]
        moved = np.minimum(np.maximum(primal - 0.01 * slope, 0), upper)
        ahead = 2 * moved - primal
        prices = np.empty_like(dual)
        for i in range(len(dual)):
            total = demand[i]
            for p in range(starts[i], starts[i + 1]):
                total -= values[p] * ahead[columns[p]]
            prices[i] = max(dual[i] + 0.01 * total, 0)
        return moved, prices

    return Race(ours, scipy=peer, numba=compiled(loop, matrix, primal, dual, cost, upper, demand))


@case("loops")
def saddle_point_matrix():
    """OSQP's KKT matrix."""
    hessian = samples.laplacian(300, 2)
    matrix = samples.random_matrix(50_000, 90_000, 300_000, SEED)
    P, A = co.astensor(hessian), co.astensor(matrix)

    def ours():
        return np.vstack(
            [np.hstack([P + 1e-6 * co.eye(90_000), A.T]), np.hstack([A, -10 * co.eye(50_000)])]
        )

    def peer():
        shifted = hessian + 1e-6 * sp.eye_array(90_000, format="csr")
        corner = -10 * sp.eye_array(50_000, format="csr")
        return sp.block_array([[shifted, matrix.T.tocsr()], [matrix, corner]], format="csr")

    return Race(ours, scipy=peer)


# Quantum systems


def lowering(length):
    """The collective lowering operator of a chain of spins."""
    states = np.arange(1 << length)
    excited = [states[(states >> site) & 1 == 1] for site in range(length)]
    lowered = [rows ^ (1 << site) for site, rows in enumerate(excited)]
    return samples.from_pairs(
        np.concatenate(lowered), np.concatenate(excited), (1 << length,) * 2, complex
    )


@case("loops")
def driven_schroedinger_step():
    """QuTiP's QobjEvo.matmul: a constant Hamiltonian and a drive, times a state."""
    constant, down = samples.spin_chain(15), lowering(15)
    drive = canonical(down + down.T)
    state = uniform(1 << 15, dtype=complex, seed=SEED)

    def loop(starts, columns, values, drive_starts, drive_columns, drive_values, amplitude, state):
        result = np.empty_like(state)
        for i in range(len(state)):
            first, second = 0j, 0j
            for p in range(starts[i], starts[i + 1]):
                first += values[p] * state[columns[p]]
            for p in range(drive_starts[i], drive_starts[i + 1]):
                second += drive_values[p] * state[drive_columns[p]]
            result[i] = -1j * (first + amplitude * second)
        return result

    return Race(
        Planned("d[i] = -1j * (H[i,j] + f * V[i,j]) * s[j]", H=constant, V=drive, f=0.3, s=state),
        scipy=lambda: -1j * (constant @ state + 0.3 * (drive @ state)),
        numba=compiled(loop, constant, drive, 0.3, state),
    )


# Markov chains and optimal transport


def transport_costs():
    return samples.random_matrix(30_000, 30_000, 900_000, SEED)


@case("loops")
def soft_minimum():
    """POT's sinkhorn_log: a stable log-sum-exp over the allowed pairs."""
    costs = transport_costs()
    potential = uniform(30_000, seed=SEED)

    def peer():
        scores = (potential[costs.indices] - costs.data) / 0.01
        peaks = reduce_rows(np.maximum, costs, scores, -np.inf)
        return -0.01 * (
            peaks + np.log(reduce_rows(np.add, costs, np.exp(scores - per_entry(costs, peaks)), 0))
        )

    def loop(starts, columns, values, potential):
        result = np.empty(len(starts) - 1)
        for i in range(len(result)):
            peak, total = -np.inf, 0.0
            for p in range(starts[i], starts[i + 1]):
                peak = max(peak, potential[columns[p]] - values[p])
            for p in range(starts[i], starts[i + 1]):
                total += np.exp((potential[columns[p]] - values[p] - peak) / 0.01)
            result[i] = -peak - 0.01 * np.log(total)
        return result

    expression = "f[i] = -eps * reduce(logaddexp, j, (g[j] - C[i,j]) / eps)"
    ours = Planned(expression, C=co.astensor(costs, fill_value=np.inf), g=potential, eps=0.01)
    return Race(ours, numpy=peer, numba=compiled(loop, costs, potential))


@case("loops")
def bellman_backup():
    """Value iteration in QuantEcon's DiscreteDP, with a row for each state and action."""
    transitions = samples.random_matrix(200_000, 25_000, 1_000_000, SEED)
    rewards, worth = uniform(25_000, 8, seed=SEED), uniform(25_000, seed=SEED)

    def loop(starts, columns, values, rewards, worth):
        states, actions = rewards.shape
        result = np.full(states, -np.inf)
        for s in range(states):
            for a in range(actions):
                total = 0.0
                for p in range(starts[s * actions + a], starts[s * actions + a + 1]):
                    total += values[p] * worth[columns[p]]
                result[s] = max(result[s], rewards[s, a] + 0.95 * total)
        return result

    return Race(
        Planned(
            "w[s] = max(a, R[s,a] + 0.95 * sum(t, Q[8*s + a, t] * v[t]))",
            R=rewards,
            Q=transitions,
            v=worth,
        ),
        scipy=lambda: (rewards + 0.95 * (transitions @ worth).reshape(-1, 8)).max(axis=1),
        numba=compiled(loop, transitions, rewards, worth),
    )


@case("loops")
def net_reactive_flux():
    """deeptime's transition path theory: flux_matrix, then to_netflux."""
    chain = weighted(samples.clustered_graph(50_000, SEED), seed=SEED)
    weights, backward, forward = uniform(3, 50_000, seed=SEED)

    def peer():
        gross = with_values(
            chain, per_entry(chain, weights * backward) * chain.data * forward[chain.indices]
        )
        net = gross - gross.T
        return pruned(net, np.maximum(net.data, 0))

    expression = "F[i,j] = p[i] * b[i] * T[i,j] * f[j]; N[i,j] = maximum(F[i,j] - F[j,i], 0)"
    return Race(Planned(expression, T=chain, p=weights, b=backward, f=forward), scipy=peer)


# Power systems


def branches(buses=70_000):
    """The two ends of each line of a meshed grid, and its 2 x 2 admittance."""
    random = np.random.default_rng(SEED)
    first = np.r_[np.arange(buses), random.integers(buses, size=buses // 3)]
    ends = np.stack([first, (first + random.geometric(0.05, len(first))) % buses], axis=1)
    return ends, uniform(len(ends), 2, 2, dtype=complex, seed=SEED)


def admittances(ends, local):
    return sp.coo_array(
        (local.ravel(), (ends.repeat(2, axis=1).ravel(), np.tile(ends, 2).ravel()))
    ).tocsr()


@case("loops")
def bus_admittance_matrix():
    """PYPOWER's makeYbus."""
    ends, local = branches()
    return Race(
        Planned("Y[n[l,a], n[l,b]] = y[l,a,b]", n=ends, y=local),
        scipy=lambda: admittances(ends, local),
    )


# Graphs


@case("loops")
def clustering_coefficients():
    """NetworkX's clustering, and LAGraph's lcc."""
    graph = samples.clustered_graph(50_000, SEED)
    theirs = samples.to_graphblas(graph)
    degrees = graph.sum(axis=1)

    def peer():
        closed = theirs.mxm(theirs.T, semiring.plus_pair).new(mask=theirs.S).reduce_rowwise().new()
        return closed.to_dense(0) / np.maximum(degrees * (degrees - 1), 1)

    def loop(starts, columns, values, degrees):
        result = np.empty(len(degrees))
        mark = np.full(len(degrees), -1)
        for i in range(len(degrees)):
            closed = 0
            for p in range(starts[i], starts[i + 1]):
                mark[columns[p]] = i
            for p in range(starts[i], starts[i + 1]):
                for q in range(starts[columns[p]], starts[columns[p] + 1]):
                    closed += mark[columns[q]] == i
            result[i] = closed / max(degrees[i] * (degrees[i] - 1), 1)
        return result

    expression = "c[i] = sum(j, k, A[i,j] * A[j,k] * A[i,k]) / maximum(d[i] * (d[i] - 1), 1)"
    return Race(
        Planned(expression, A=graph, d=degrees),
        graphblas=peer,
        numba=compiled(loop, graph, degrees),
    )


@case("loops")
def peel_core():
    """LAGraph's KCore: the degrees that remain once the weak vertices go."""
    graph = social()
    degrees = np.diff(graph.indptr).astype(np.int64)
    theirs = samples.to_graphblas_pattern(graph)

    def peer():
        weak = gb.Vector.from_coo(np.flatnonzero(degrees < 8), True, size=len(degrees))
        return degrees - weak.vxm(theirs, semiring.plus_pair["INT64"]).new().to_dense(0)

    def loop(starts, columns, values, degrees):
        result = degrees.copy()
        for i in range(len(degrees)):
            if degrees[i] < 8:
                for p in range(starts[i], starts[i + 1]):
                    result[columns[p]] -= 1
        return result

    ours = Planned("e[j] = d[j] - sum(i, (d[i] < 8) & stored(A[i,j]))", A=graph, d=degrees)
    return Race(ours, graphblas=peer, numba=compiled(loop, graph, degrees))


@case("loops")
def cheapest_ways_out():
    """Boruvka's step in LAGraph's msf: each vertex's lightest edge to another component."""
    graph = weighted(samples.laplacian(450, 2), seed=SEED)
    components = np.arange(graph.shape[0]) // 3

    def peer():
        leaving = per_entry(graph, components) != components[graph.indices]
        return reduce_rows(np.minimum, graph, np.where(leaving, graph.data, np.inf), np.inf)

    def loop(starts, columns, values, components):
        result = np.empty(len(components))
        for i in range(len(components)):
            least = np.inf
            for p in range(starts[i], starts[i + 1]):
                if components[columns[p]] != components[i]:
                    least = min(least, values[p])
            result[i] = least
        return result

    lengths = co.astensor(graph, fill_value=np.inf)
    ours = Planned("m[i] = min(j, where(c[i] != c[j], W[i,j], inf))", W=lengths, c=components)
    return Race(ours, numpy=peer, numba=compiled(loop, graph, components))


# Tensor decompositions and regridding


@case("loops")
def poisson_multiplier():
    """The matrix Phi of pyttb's cp_apr."""
    coords, counts, shape = samples.stored_tensor("fb15k-237")
    first, second, third = (uniform(size, 10, seed=SEED + mode) for mode, size in enumerate(shape))

    def peer():
        others = second[coords[1]] * third[coords[2]]
        ratios = counts / np.maximum(np.einsum("nr,nr->n", first[coords[0]], others), 1e-10)
        return samples.summing(coords[0], shape[0], ratios) @ others

    def loop(coords, counts, first, second, third):
        result = np.zeros_like(first)
        for n in range(len(counts)):
            i, j, k = coords[0, n], coords[1, n], coords[2, n]
            model = 0.0
            for r in range(first.shape[1]):
                model += first[i, r] * second[j, r] * third[k, r]
            ratio = counts[n] / max(model, 1e-10)
            for r in range(first.shape[1]):
                result[i, r] += ratio * second[j, r] * third[k, r]
        return result

    model = "maximum(sum(s, A[i,s] * B[j,s] * C[k,s]), 1e-10)"
    expression = f"P[i,r] = sum(j, k, X[i,j,k] / {model} * B[j,r] * C[k,r])"
    ours = Planned(
        expression, X=co.from_coords(coords, counts, shape, "csf"), A=first, B=second, C=third
    )
    return Race(ours, numpy=peer, numba=compiled(loop, coords, counts, first, second, third))


@case("loops")
def regrid_with_gaps():
    """xESMF's conservative regridding with skipna, of 24 times from half a degree to 1.25."""

    def overlaps(size):
        fine = np.arange(2 * size)
        return samples.from_pairs(fine // 5, fine // 2, (2 * size // 5, size))

    weights = canonical(sp.kron(overlaps(360), overlaps(720)) / 25)
    field = uniform(24, weights.shape[1], seed=SEED)
    field[field < 0.1] = np.nan

    def peer():
        valid = ~np.isnan(field)
        return (weights @ np.where(valid, field, 0).T / (weights @ valid.T.astype(float))).T

    def loop(starts, columns, values, field):
        result = np.empty((len(field), len(starts) - 1))
        for t in range(len(field)):
            for i in range(len(starts) - 1):
                total, covered = 0.0, 0.0
                for p in range(starts[i], starts[i + 1]):
                    if not np.isnan(field[t, columns[p]]):
                        total += values[p] * field[t, columns[p]]
                        covered += values[p]
                result[t, i] = total / covered if covered else np.nan
        return result

    covered = "sum(j, W[i,j] * ~isnan(X[t,j]))"
    expression = f"Y[t,i] = sum(j, W[i,j] * where(isnan(X[t,j]), 0, X[t,j])) / {covered}"
    return Race(
        Planned(expression, W=weights, X=field), scipy=peer, numba=compiled(loop, weights, field)
    )
