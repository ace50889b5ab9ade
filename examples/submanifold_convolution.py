"""A layer of a point-cloud network: a 3-D convolution at the occupied voxels, then max-pooling."""

from typing import Any

import numpy as np

import coiterate as co

VOXELS = "compressed,compressed,compressed,dense"  # x, y, z, and each voxel's channels

CONVOLVE = """O[x,y,z,f] = where(
    stored(X[x,y,z,0]),
    maximum(sum(p, q, r, c, I[x+p,y+q,z+r,c] * K[p,q,r,c,f]), 0),
    0,
)"""
POOL = "P[x,y,z,f] = max(p, q, r, X[2*x+p,2*y+q,2*z+r,f])"


def convolve(voxels: co.Tensor, kernel: Any) -> co.Tensor:
    """With a ReLU. `kernel` has shape `(3, 3, 3, channels in, channels out)`."""
    padded = co.pad(voxels, [(1, 1), (1, 1), (1, 1), (0, 0)])
    features: co.Tensor = co.compute(CONVOLVE, X=voxels, I=padded, K=kernel, O=VOXELS)
    return features


def max_pool(voxels: co.Tensor) -> co.Tensor:
    pooled: co.Tensor = co.compute(POOL, X=voxels, p=2, q=2, r=2, P=VOXELS)
    return pooled


if __name__ == "__main__":
    size, n, rng = 1024, 100_000, np.random.default_rng(0)
    points = rng.standard_normal((3, n))
    sphere = (size / 2 + 100 * points / np.linalg.norm(points, axis=0)).astype(int)
    occupied = co.from_coords(sphere, np.ones(n, np.float32), (size,) * 3, "csf")
    voxels = co.einsum("xyz,c->xyzc", occupied, rng.random(16, np.float32), format=VOXELS)
    pooled = max_pool(convolve(voxels, rng.standard_normal((3, 3, 3, 16, 32), np.float32)))
    print(f"{occupied.nnz:,} voxels pool to {pooled.nnz // 32:,}, in shape {pooled.shape}")
