"""The steps of iterative programs, by plans that are bound to what never changes.

Binding is not timed, and a peer keeps whatever its users usually keep, such as a transposed copy.
"""

import numpy as np
import scipy.sparse as sp
import torch

import coiterate as co
from bench.field import samples
from bench.field.samples import VOXELS, canonical, github, in_order, uniform, weighted, with_values
from bench.fingerprints import Entries
from bench.harness import Bound, Race, case

# A matrix that never changes

MATRICES = {
    "laplacian": lambda: weighted(samples.laplacian(600, 2)),
    "stencil": lambda: samples.box_stencil(40),
    "uniform": lambda: samples.random_matrix(100_000, 100_000, 1_500_000),
    "github": lambda: weighted(github()),
}


@case("bound", "github", name="github")
@case("bound", "uniform", name="uniform")
@case("bound", "stencil", name="stencil")
@case("bound", "laplacian", name="laplacian")
def product(name):
    matrix = MATRICES[name]()
    vector = uniform(matrix.shape[1])
    theirs, column = samples.to_torch(matrix), torch.from_numpy(vector)
    ours = Bound("y[i] = A[i,j] * x[j]", fixed={"A": matrix}, given={"x": vector})
    return Race(ours, scipy=lambda: matrix @ vector, torch=lambda: theirs @ column)


@case("bound")
def transposed_product():
    matrix = MATRICES["github"]()
    vector, transposed = uniform(matrix.shape[0]), matrix.T.tocsr()
    ours = Bound("y[j] = A[i,j] * x[i]", fixed={"A": matrix}, given={"x": vector})
    return Race(ours, scipy=lambda: transposed @ vector)


@case("bound")
def jacobi_sweep():
    matrix = canonical(MATRICES["laplacian"]() + 9 * sp.eye_array(600**2))
    guess, right = uniform(2, matrix.shape[0])
    diagonal = matrix.diagonal()
    rest = canonical(matrix - sp.diags_array(diagonal))
    expression = "y[i] = (b[i] - sum(j, where(j != i, A[i,j] * x[j], 0))) / A[i,i]"
    ours = Bound(expression, fixed={"A": matrix, "b": right}, given={"x": guess}, y="dense")
    return Race(ours, scipy=lambda: (right - rest @ guess) / diagonal)


# New values in a pattern that never changes


@case("bound")
def implicit_time_step():
    mass, stiffness = samples.box_stencil(36), weighted(samples.laplacian(36, 3))
    ours = Bound(
        "S[i,j] = M[i,j] + t * K[i,j]",
        fixed={"M": mass, "K": stiffness},
        given={"K": stiffness.data, "t": 0.1},
    )
    return Race(ours, scipy=lambda: mass + 0.1 * stiffness)


@case("bound")
def symmetric_part():
    matrix = samples.random_matrix(60_000, 60_000, 900_000)
    ours = Bound("S[i,j] = (A[i,j] + A[j,i]) / 2", fixed={"A": matrix}, given={"A": matrix.data})
    return Race(ours, scipy=lambda: (matrix + matrix.T) / 2)


@case("bound")
def free_unknowns():
    matrix = samples.box_stencil(36)
    free = np.flatnonzero(uniform(matrix.shape[0]) < 0.9)
    ours = Bound("R[a,b] = K[f[a], f[b]]", fixed={"K": matrix, "f": free}, given={"K": matrix.data})
    return Race(ours, scipy=lambda: matrix[free][:, free])


@case("bound")
def galerkin_product():
    matrix, prolongator = samples.box_stencil(30), samples.prolongator(30)
    restriction = prolongator.T.tocsr()
    ours = Bound(
        "C[a,b] = P[i,a] * A[i,j] * P[j,b]",
        fixed={"A": matrix, "P": prolongator},
        given={"A": matrix.data},
    )
    return Race(ours, scipy=lambda: in_order(restriction @ (matrix @ prolongator)))


@case("bound")
def reassemble():
    elements = samples.hexahedra(28)
    local, size = uniform(len(elements), 8, 8), 29**3
    rows, columns = np.repeat(elements, 8, axis=1).ravel(), np.tile(elements, 8).ravel()
    matrix = samples.from_pairs(rows, columns, (size, size))
    slots = np.unique(rows.astype(np.int64) * size + columns, return_inverse=True)[1]
    ours = Bound("K[el[e,a], el[e,b]] = Ke[e,a,b]", fixed={"el": elements}, given={"Ke": local})
    return Race(ours, numpy=lambda: with_values(matrix, np.bincount(slots, local.ravel())))


@case("bound")
def convolution_on_fixed_voxels():
    points = samples.sphere(45)
    features = uniform(points.shape[1], 16, dtype=np.float32)
    kernel = uniform(3, 3, 3, 16, 16, dtype=np.float32)
    mask = co.from_coords(points, np.ones(points.shape[1], bool), (256,) * 3, "csf")
    image = samples.voxel_tensor(points + 1, features)
    pairs, rows = list(samples.neighbour_pairs(points)), torch.from_numpy(features)

    def peer():
        result, matrices = torch.zeros(len(rows), 16), torch.from_numpy(kernel).flatten(0, 2)
        for (targets, sources), weights in zip(pairs, matrices, strict=True):
            result.index_add_(0, targets, rows.index_select(0, sources) @ weights)
        return result

    expression = """
        O[x,y,z,f] = where(stored(M[x,y,z]), sum(p, q, r, c, I[x+p,y+q,z+r,c] * K[p,q,r,c,f]), 0)
    """
    fixed, given = {"M": mask, "I": image}, {"I": features.ravel(), "K": kernel}
    return Race(
        Bound(expression, fixed, given, O=VOXELS, x=254, y=254, z=254),
        torch=peer,
        arrange=lambda result: Entries(np.ravel_multi_index(points, (254,) * 3), result),
    )


# Calls so small that their overhead decides

N_STEPS = 300


class PrimalDualSteps(Bound):
    """Calls the plan many times, each on the results of the last."""

    def __call__(self):
        step, x, y = self.bound_plan, self.given["x"], self.given["y"]
        for _ in range(N_STEPS):
            x, y = step(x=x, y=y)
        return x, y


@case("bound")
def small_primal_dual_steps():
    """Solves a linear program whose matrix has 2,768 entries."""
    matrix = samples.stored_matrix("lp_e226")
    matrix = matrix / abs(matrix).max()
    transposed = matrix.T.tocsr()
    cost, demand = uniform(matrix.shape[1]) - 0.5, uniform(matrix.shape[0])
    start = {"x": np.zeros(matrix.shape[1]), "y": np.zeros(matrix.shape[0])}
    expression = """
        z[j] = maximum(x[j] - 0.1 * (c[j] - sum(i, A[i,j] * y[i])), 0)
        w[i] = y[i] + 0.1 * (b[i] - sum(j, A[i,j] * (2 * z[j] - x[j])))
        return z, w
    """

    def peer():
        x, y = start["x"], start["y"]
        for _ in range(N_STEPS):
            z = np.maximum(x - 0.1 * (cost - transposed @ y), 0)
            x, y = z, y + 0.1 * (demand - matrix @ (2 * z - x))
        return x, y

    ours = PrimalDualSteps(expression, fixed={"A": matrix, "b": demand, "c": cost}, given=start)
    return Race(ours, scipy=peer)
