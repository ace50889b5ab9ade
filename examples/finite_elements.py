"""Poisson's equation on the unit square, by linear triangles: assembly, constraints and a solve."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import cg

import coiterate as co

Array = NDArray[Any]


def mesh(n: int) -> tuple[Array, Array]:
    """Gives the points of an n by n grid, and the corners of its triangles."""
    points = np.mgrid[0 : 1 : n * 1j, 0 : 1 : n * 1j].reshape(2, -1).T
    corners = np.arange(n * n).reshape(n, n)[:-1, :-1].reshape(-1, 1, 1)
    return points, (corners + np.array([[0, n, 1], [n + 1, 1, n]])).reshape(-1, 3)


def assembled(points: Array, triangles: Array) -> tuple[co.Tensor, Array]:
    """Gives the stiffness matrix, and the load of a unit source."""
    sides = co.compute(
        "s[e,a,d] = p[el[e, (a + 2) % 3], d] - p[el[e, (a + 1) % 3], d]",
        p=points,
        el=triangles,
        a=3,
    )
    areas = abs(np.linalg.det(sides[:, :2])) / 2
    stiffness = co.compute(
        "K[el[e,a], el[e,b]] = sum(d, s[e,a,d] * s[e,b,d]) / (4 * area[e])",
        el=triangles,
        s=sides,
        area=areas,
    )
    return stiffness, co.compute("f[el[e,a]] = area[e] / 3", el=triangles, area=areas)


def solved(points: Array, triangles: Array) -> Array:
    """Solves with the value 0 on the boundary."""
    stiffness, load = assembled(points, triangles)
    fixed = ((points == 0) | (points == 1)).any(axis=1)
    co.compute(
        "K[i,j] = where(stored(K[i,j]), where(fixed[i] | fixed[j], i == j, K[i,j]), 0)",
        K=stiffness,
        fixed=fixed,
    )
    solution: Array = cg(stiffness, load * ~fixed, rtol=1e-10)[0]
    return solution


if __name__ == "__main__":
    print(f"the greatest value is {solved(*mesh(201)).max():.5f}; the exact one is 0.07367")
