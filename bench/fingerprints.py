"""Compares the results of different libraries, whatever their formats and orders of entries."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import coiterate as co
from bench.inputs import Array

TOLERANCES = {np.float16: 3e-3, np.float32: 1e-4, np.complex64: 1e-4}
PIECE = 1 << 14  # values that stay in the cache


@dataclass
class Entries:
    """A result as values at row-major places. Trailing dimensions of `values` are dense."""

    places: Array
    values: Any


class Fingerprint(NamedTuple):
    projection: complex  # on a fixed random vector
    norm: float
    dtype: type


def _places_and_values(result: Any) -> tuple[Array, Array]:
    library = type(result).__module__.partition(".")[0]  # so that no peer need be installed
    if isinstance(result, Entries):
        values = np.asarray(result.values)
        width = values.size // len(result.places)
        return (result.places[:, None] * width + np.arange(width)).ravel(), values.ravel()
    if isinstance(result, co.Tensor):
        coords, values = result.to_coords()
        differs = values != result.fill_value
        return np.ravel_multi_index(coords, result.shape)[differs], values[differs]
    if sp.issparse(result) or library == "sparse":
        result = result.asformat("coo")
        return np.ravel_multi_index(result.coords, result.shape), result.data
    if library == "graphblas" and result.ndim:
        if result.nvals < np.prod(result.shape, dtype=float):
            *coords, values = result.to_coo()
            return np.ravel_multi_index(np.array(coords, np.int64), result.shape), values
        result = result.to_dense()
    if library == "torch":
        result = result.detach()
        if str(result.layout) != "torch.strided":
            result = result.to_sparse_coo().coalesce()
            shape = result.shape[: result.sparse_dim()]
            places = np.ravel_multi_index(result.indices().numpy(), shape)
            return _places_and_values(Entries(places, result.values()))
    values = np.asarray(result).ravel()
    return np.arange(values.size), values


def _weights(places: Array) -> Array:
    """Hashes each place to a number between -2 and 2."""
    hashes = (places.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    hashes ^= hashes >> np.uint64(29)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    return hashes.view(np.int64) * 2.0**-62


def fingerprints(result: Any) -> list[Fingerprint]:
    """Gives one for each part of a tuple. Fills and infinities count as 0."""
    if isinstance(result, tuple):
        return [fingerprint for part in result for fingerprint in fingerprints(part)]
    places, values = _places_and_values(result)
    projection = squares = 0.0
    for start in range(0, len(values), PIECE):
        piece = values[start : start + PIECE].astype(complex if values.dtype.kind == "c" else float)
        piece[np.isinf(piece)] = 0
        projection += piece @ _weights(places[start : start + PIECE])
        squares += np.vdot(piece, piece).real
    return [Fingerprint(projection, norm=squares**0.5, dtype=values.dtype.type)]


def agree(ours: list[Fingerprint], theirs: list[Fingerprint], tolerance: float | None) -> bool:
    """The tolerance is a share of the peer's norm. By default its dtype sets it."""

    def close(found: Fingerprint, expected: Fingerprint) -> bool:
        allowed = expected.norm * (tolerance or TOLERANCES.get(expected.dtype, 1e-9))
        errors = found.projection - expected.projection, found.norm - expected.norm
        return all(abs(error) <= allowed for error in errors)

    return len(ours) == len(theirs) and all(map(close, ours, theirs))
