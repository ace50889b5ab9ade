"""Newton's method for a nonlinear heat equation, with linear triangles and bound plans.

It solves -div((1 + u**2) grad u) = SOURCE on the unit square, with u = 0 on the boundary. The mesh
never changes, so the plans are bound to it, and each Newton step only computes new values.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import spsolve

import coiterate as co

Array = NDArray[Any]

SOURCE = 30.0

# el[e,a] is corner a of triangle e. A triangle's conductivity is 1 + m**2, where m is its mean u.
ON_EACH_TRIANGLE = """
    m[e] = sum(c, u[el[e,c]]) / 3
    flux[e,a] = sum(c, Ke[e,a,c] * u[el[e,c]])
"""
RESIDUAL = f"""{ON_EACH_TRIANGLE}
    r[el[e,a]] = (1 + m[e]**2) * flux[e,a] - load[e]
"""
JACOBIAN = f"""{ON_EACH_TRIANGLE}
    J[el[e,a], el[e,b]] = (1 + m[e]**2) * Ke[e,a,b] + 2/3 * m[e] * flux[e,a]
"""


def mesh(n: int) -> tuple[Array, Array]:
    """Gives the points of an n by n grid, and the corners of its triangles."""
    points = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j].reshape(2, -1).T
    corners = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1, 1)
    return points, (corners + np.array([[0, n, 1], [n + 1, 1, n]])).reshape(-1, 3)


def inner_points(points: Array) -> Array:
    """Gives the numbers of the points that are not on the boundary."""
    return np.flatnonzero(((points > 0) & (points < 1)).all(axis=1))


def element_arrays(points: Array, triangles: Array) -> tuple[Array, Array]:
    """Gives each triangle's 3 by 3 stiffness matrix, and the load on each of its corners."""
    sides = points[triangles[:, [2, 0, 1]]] - points[triangles[:, [1, 2, 0]]]
    areas = abs(np.linalg.det(sides[:, :2])) / 2
    return sides @ sides.mT / (4 * areas[:, None, None]), SOURCE * areas / 3


def newton(points: Array, triangles: Array) -> tuple[Array, int]:
    """Gives the solution at each point, and the number of steps that it took."""
    (Ke, load), free = element_arrays(points, triangles), inner_points(points)
    u, elements = np.zeros(len(points)), {"el": triangles, "Ke": Ke}
    residual = co.plan(RESIDUAL, u=u, load=load, **elements).bind(load=load, **elements)
    jacobian = co.plan(JACOBIAN, u=u, **elements).bind(**elements)

    # Every Jacobian has the pattern of the first, so a later one can give this plan new values.
    first = {"J": jacobian(u=u), "free": free}
    on_free_points = co.plan("R[a,b] = J[free[a], free[b]]", **first).bind(**first)

    for n_steps in range(1, 50):
        matrix = on_free_points(J=jacobian(u=u))
        change = spsolve(matrix.to_scipy(), residual(u=u)[free])
        u[free] -= change
        if abs(change).max() < 1e-10:
            return u, n_steps
    raise RuntimeError("Newton's method did not converge")


def error_by_scipy(points: Array, triangles: Array, u: Array) -> float:
    """Has SciPy solve the linear problem with the conductivity of `u`, which should give `u`."""
    (Ke, load), free = element_arrays(points, triangles), inner_points(points)
    values = (1 + u[triangles].mean(axis=1) ** 2)[:, None, None] * Ke
    rows, columns = np.repeat(triangles, 3, axis=1), np.tile(triangles, 3)
    stiffness = sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))
    right = np.bincount(triangles.ravel(), np.repeat(load, 3))
    return float(abs(spsolve(stiffness[free][:, free], right[free]) - u[free]).max())


if __name__ == "__main__":
    points, triangles = mesh(101)
    u, n_steps = newton(points, triangles)
    error = error_by_scipy(points, triangles, u)
    print(f"{n_steps} Newton steps; the peak is {u.max():.5f}, within {error:.0e} of SciPy")
    assert error < 1e-9
