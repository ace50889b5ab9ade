"""Seeded inputs, and the small routines that the peers have in common."""

import functools
import hashlib
import itertools
import math
import os
from pathlib import Path

import graphblas as gb
import numpy as np
import scipy.io
import scipy.sparse as sp
import torch

import coiterate as co
from bench.inputs import ROOT, public_file

CACHE = ROOT / "build" / "field"
VOXELS = "compressed,compressed,compressed,dense"


def cached(generate):
    """Keeps a generator's array or CSR matrix on disk, until the generator's file changes."""
    source = Path(generate.__code__.co_filename).read_text()

    @functools.wraps(generate)
    def load(*arguments, **keywords):
        key = repr((source, generate.__name__, arguments, keywords))
        path = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:20]}.npz"
        if not path.exists():
            result = generate(*arguments, **keywords)
            CACHE.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}.npz")
            if sp.issparse(result):
                sp.save_npz(draft, result, compressed=False)
            else:
                np.savez(draft, array=result)
            draft.replace(path)
        with np.load(path) as archive:
            return archive["array"] if "array" in archive else sp.load_npz(path)

    return load


# Dense inputs


def uniform(*shape, dtype=np.float64, seed=0):
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "c":
        return (random.random(shape) + 1j * random.random(shape)).astype(dtype)
    return random.random(shape, dtype=dtype)


def centred(*shape, dtype=np.float32, seed=0):
    return uniform(*shape, dtype=dtype, seed=seed) - 0.5


def parameter(*shape, seed=0):
    return torch.from_numpy(centred(*shape, seed=seed)).requires_grad_()


def integers(bound, count, seed=0):
    return np.random.default_rng([seed, bound, count]).integers(bound, size=count)


def permutation(count, seed=0):
    return np.random.default_rng([seed, count]).permutation(count)


# CSR matrices


def canonical(matrix):
    """Sorted CSR with no duplicates and int32 indices."""
    matrix = sp.csr_array(matrix)
    matrix.sum_duplicates()
    return with_index_dtype(matrix, np.int32)


def from_pairs(rows, columns, shape, dtype=np.float64):
    return canonical(sp.coo_array((np.ones(len(rows), dtype), (rows, columns)), shape=shape))


def with_index_dtype(matrix, dtype):
    buffers = (matrix.data, matrix.indices.astype(dtype), matrix.indptr.astype(dtype))
    return sp.csr_array(buffers, shape=matrix.shape)


def with_values(matrix, values):
    return sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)


def pattern(matrix, dtype=np.float64):
    return with_values(matrix, np.ones(matrix.nnz, dtype))


def weighted(matrix, dtype=np.float64, seed=0):
    return with_values(matrix, uniform(matrix.nnz, dtype=dtype, seed=seed) + 0.1)


def blocked(matrix, side, dtype=np.float64, seed=0):
    """A BSR matrix with a random square block for each entry of `matrix`."""
    blocks = uniform(matrix.nnz, side, side, dtype=dtype, seed=seed)
    shape = tuple(side * size for size in matrix.shape)
    return sp.bsr_array((blocks, matrix.indices, matrix.indptr), shape=shape)


@cached
def stored_matrix(name):
    return canonical(scipy.io.mmread(public_file(f"{name}.mtx.gz"))).astype(np.float64)


def github(dtype=np.float64):
    return pattern(stored_matrix("musae_github"), dtype)


@cached
def random_matrix(height, width, count, seed=0):
    rows = integers(height, count, seed)
    columns = integers(width, count, seed + 1000)
    return weighted(from_pairs(rows, columns, (height, width)), seed=seed)


@cached
def power_law_graph(scale=16, seed=0):
    """An undirected R-MAT graph with Graph500's parameters."""
    random = np.random.default_rng([seed, scale])
    size = 1 << scale
    rows = np.zeros(16 * size, np.int32)
    columns = rows.copy()
    for _ in range(scale):
        draw = random.random(len(rows), dtype=np.float32)
        rows = 2 * rows + (draw > 0.76)
        columns = 2 * columns + (((draw > 0.57) & (draw <= 0.76)) | (draw > 0.95))
    names = random.permutation(size)
    edges = from_pairs(names[rows[rows != columns]], names[columns[rows != columns]], (size, size))
    return pattern(canonical(edges + edges.T))


@cached
def clustered_graph(size=60_000, seed=0):
    """An undirected graph with many triangles and no hubs."""
    random = np.random.default_rng([seed, size])
    rows = random.integers(size, size=6 * size)
    edges = from_pairs(rows, (rows + random.geometric(0.08, len(rows))) % size, (size, size))
    return pattern(canonical(edges + edges.T))


@cached
def laplacian(side, dimensions):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return canonical(functools.reduce(sp.kronsum, [line] * dimensions))


@cached
def box_stencil(side):
    """A 27-point stencil with random coefficients."""
    line = laplacian(side, 1)
    return weighted(canonical(sp.kron(sp.kron(line, line, "csr"), line, "csr")))


@cached
def aggregates(side):
    """The tentative prolongator that joins 3 x 3 x 3 points of a cube."""
    coarse = math.ceil(side / 3)
    owners = np.ravel_multi_index(np.indices((side,) * 3).reshape(3, -1) // 3, (coarse,) * 3)
    return from_pairs(np.arange(side**3), owners, (side**3, coarse**3))


@cached
def prolongator(side):
    tentative = aggregates(side)
    return canonical(tentative - laplacian(side, 3) @ tentative / 9)


@cached
def spin_chain(length):
    """The complex Hamiltonian of an XXZ ring with a flux and a field."""
    states = np.arange(1 << length)
    total = sp.diags_array(uniform(len(states)) + 0j, format="csr")
    for site in range(length):
        neighbour = (site + 1) % length
        rows = states[((states >> site) ^ (states >> neighbour)) & 1 == 1]
        columns = rows ^ (1 << site) ^ (1 << neighbour)
        phases = np.exp(np.where((rows >> site) & 1, 0.3j, -0.3j))
        total = total + sp.csr_array((phases, (rows, columns)), shape=total.shape)
    return canonical(total)


def hexahedra(side):
    """The eight vertices of each element of a cube."""
    vertices = np.arange((side + 1) ** 3, dtype=np.int32).reshape((side + 1,) * 3)
    windows = np.lib.stride_tricks.sliding_window_view(vertices, (2, 2, 2))
    return windows.reshape(-1, 8)


def draw_counts(lengths, popularity, random):
    cumulative = np.cumsum(popularity)
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = np.searchsorted(cumulative, random.random(len(rows)) * cumulative[-1])
    return from_pairs(rows, columns, (len(lengths), len(popularity)), np.float32)


@cached
def cell_counts(cells=8000, genes=20_000, seed=0):
    """Single-cell counts in float32, about 600 genes a cell."""
    random = np.random.default_rng([seed, cells, genes])
    depths = random.lognormal(6.6, 0.5, cells).astype(int)
    return draw_counts(depths, random.lognormal(0, 2, genes), random)


@cached
def variable_genes(cells=8000, genes=2000, seed=0):
    """The logarithms of the counts of well-expressed genes, about a tenth full."""
    counts = cell_counts(cells, 10 * genes, seed)
    ranking = np.argsort(-np.bincount(counts.indices), kind="stable")
    return canonical(counts[:, np.sort(ranking[200 : 200 + 2 * genes : 2])].log1p())


@cached
def zipf_counts(height, width, count, exponent, seed=0):
    """Counts in float32 with a few popular columns: words of documents, or plays by users."""
    random = np.random.default_rng([seed, height, width])
    activity = random.lognormal(0, 0.8, height)
    lengths = np.maximum(1, activity / activity.sum() * count).astype(int)
    popularity = random.permutation(1 / (np.arange(width) + 10) ** exponent)
    return draw_counts(lengths, popularity, random)


# Tensors, as sorted coordinates, values and a shape


@cached
def stored_coords(name):
    return np.array(co.load(public_file(f"{name}.tns.gz")).to_coords()[0], np.int64)


def stored_tensor(name):
    coords = stored_coords(name)
    return coords, uniform(coords.shape[1]) + 0.1, tuple(int(top) + 1 for top in coords.max(axis=1))


@cached
def random_coords(shape, count, seed):
    return np.array(np.unravel_index(np.unique(integers(math.prod(shape), count, seed)), shape))


def random_tensor(shape, count, seed=0):
    coords = random_coords(shape, count, seed)
    return coords, uniform(coords.shape[1], seed=seed) + 0.1, shape


def sparse_vector(places, values, size, fill_value=0):
    return co.from_coords([places], values, (size,), "compressed", fill_value=fill_value)


@cached
def sphere(radius):
    """The voxels of a sphere's surface, in a cube of side 256."""
    points = np.random.default_rng(radius).standard_normal((3, 40 * radius**2))
    points = (128 + radius * points / np.linalg.norm(points, axis=0)).astype(np.int64)
    return np.unique(points, axis=1)


def voxel_tensor(points, features):
    levels = co.from_coords(points, features[:, 0], (256,) * 3, "csf").levels
    shape = (256, 256, 256, features.shape[1])
    return co.from_levels(VOXELS, shape, [*levels, (None, None)], features.ravel())


def two_of_four(height, width):
    """Weights pruned to 2:4, as a dense array and as a Tensor."""
    groups = uniform(height, width // 4, 4, dtype=np.float32) + 1
    np.put_along_axis(groups, np.argsort(groups, 2)[..., :2], 0, 2)
    dense = groups.reshape(height, width)
    layout = "(i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])"
    return dense, co.astensor(dense, layout)


# For the peers


def to_graphblas(matrix):
    return gb.io.from_scipy_sparse(matrix)


def to_graphblas_pattern(matrix, value=True):
    return gb.Matrix.from_csr(matrix.indptr, matrix.indices, value, ncols=matrix.shape[1])


def to_torch(matrix):
    buffers = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(*buffers, matrix.shape)


def edge_list(matrix):
    """Rows and columns as torch's gathers want them."""
    return torch.from_numpy(row_numbers(matrix)), torch.from_numpy(matrix.indices).long()


def in_order(matrix):
    """Sorts a SciPy result, as coiterate's are sorted."""
    matrix.sort_indices()
    return matrix


def per_entry(matrix, row_values):
    return row_values.repeat(np.diff(matrix.indptr))


def row_numbers(matrix):
    return per_entry(matrix, np.arange(matrix.shape[0]))


def reduce_rows(ufunc, matrix, values, empty):
    result = np.full(matrix.shape[0], empty, values.dtype)
    filled = np.diff(matrix.indptr) > 0
    result[filled] = ufunc.reduceat(values, matrix.indptr[:-1][filled])
    return result


def summing(labels, size, weights):
    """The matrix that adds rows, times their weights, by label. It needs no sort."""
    return sp.csc_array((weights, labels, np.arange(len(labels) + 1)), shape=(size, len(labels)))


def sampled_dots(rows, columns, left, right):
    """Dot products of pairs of rows, in pieces that stay in the cache."""
    result = np.empty(len(rows), left.dtype)
    for start in range(0, len(rows), 2048):
        piece = slice(start, start + 2048)
        result[piece] = np.einsum(
            "ek,ek->e", left.take(rows[piece], 0), right.take(columns[piece], 0)
        )
    return result


def greatest_in_rows(matrix, count):
    kept = []
    for start, stop in itertools.pairwise(matrix.indptr):
        if stop - start <= count:
            kept.append(np.arange(start, stop))
        else:
            kept.append(start + np.argpartition(matrix.data[start:stop], -count)[-count:])
    positions = np.r_[0, np.cumsum([len(row) for row in kept])]
    kept = np.concatenate(kept)
    return in_order(
        sp.csr_array((matrix.data[kept], matrix.indices[kept], positions), shape=matrix.shape)
    )


def fibers(tensor):
    """What CSF holds of a rank-3 tensor: a matrix with a row for each (i, j), and those i and j."""
    coords, values, shape = tensor
    keys, owners = np.unique(coords[0] * shape[1] + coords[1], return_inverse=True)
    matrix = canonical(sp.coo_array((values, (owners, coords[2])), shape=(len(keys), shape[2])))
    return matrix, keys // shape[1], keys % shape[1]


def unfold(tensor, row_modes, column_modes):
    coords, values, shape = tensor
    places = []
    sizes = []
    for modes in (row_modes, column_modes):
        extents = [shape[mode] for mode in modes]
        places.append(np.ravel_multi_index(coords[modes], extents).astype(np.int32))
        sizes.append(math.prod(extents))
    return sp.csr_array((values, tuple(places)), shape=tuple(sizes))


def neighbour_pairs(points):
    """Gives, for each offset of a 3 x 3 x 3 kernel, the pairs of voxels that far apart."""
    keys = np.ravel_multi_index(points, (256,) * 3)
    for across, down, deep in itertools.product((-1, 0, 1), repeat=3):
        wanted = keys + (across * 256 + down) * 256 + deep
        nearest = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found = np.flatnonzero(keys[nearest] == wanted)
        yield torch.from_numpy(found), torch.from_numpy(nearest[found])


def convolve_voxels(points, features, kernel):
    result = torch.zeros(len(features), kernel.shape[-1])
    for (targets, sources), weights in zip(
        neighbour_pairs(points), kernel.flatten(0, 2), strict=True
    ):
        result.index_add_(0, targets, features.index_select(0, sources) @ weights)
    return result
