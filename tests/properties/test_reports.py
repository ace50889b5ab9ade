"""Small inputs for kinds of fault that were reported against other sparse libraries."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co

REPORTS = json.loads((Path(__file__).parents[1] / "data" / "reports.json").read_text())


def numbers(data, dtype):
    """Those that JSON lacks are spelled as strings."""

    def read(item):
        if isinstance(item, list):
            return [read(inner) for inner in item]
        if isinstance(item, str):
            return complex(item) if "j" in item else float(item)
        return item

    return np.array(read(data), dtype)


def entries(spec):
    coords = np.array(spec["coords"], np.int64).reshape(len(spec["shape"]), -1)
    return coords, numbers(spec["values"], spec["dtype"])


def operand(spec):
    if "scipy" in spec:
        keys = [key for key in ("indices", "indptr", "offsets") if key in spec]
        structure = [np.array(spec[key], spec["index_dtype"]) for key in keys]
        arrays = (numbers(spec["data"], spec["dtype"]), *structure)
        result = getattr(sp, f"{spec['scipy']}_array")(arrays, shape=tuple(spec["shape"]))
    elif "coords" in spec:
        result = co.from_coords(*entries(spec), tuple(spec["shape"]), spec["format"])
    else:
        result = numbers(spec["dense"], spec["dtype"])
        result = co.astensor(result, spec["format"]) if "format" in spec else result
    for view in spec.get("views", []):
        result = co.astensor(result)[tuple(slice(*bounds) for bounds in view["slice"])]
    return result


def compute(report):
    operands = {name: operand(spec) for name, spec in report["operands"].items()}
    return co.compute(report["expr"], **operands, **report.get("bind", {}))


def assert_close(found, expected):
    tolerance = 200 * np.finfo(expected.dtype).eps if expected.dtype.kind in "fc" else 0
    np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)


@pytest.mark.parametrize("report", REPORTS, ids=lambda report: report["name"])
def test_report(report):
    if "error" in report:
        with pytest.raises(getattr(co, report["error"])):
            compute(report)
        return
    result, expected = compute(report), report["expected"]
    if "dense" in expected:
        found = result.toarray() if isinstance(result, co.Tensor) else np.asarray(result)
        assert_close(found, numbers(expected["dense"], expected["dtype"]))
        return
    coords, values = entries(expected)
    fill = numbers(expected["fill_value"], expected["dtype"])
    assert result.shape == tuple(expected["shape"])
    assert result.fill_value == fill
    assert result.nnz == expected.get("nnz", result.nnz)
    if math.prod(result.shape) > 10**6:
        found_coords, found = result.to_coords()
        np.testing.assert_array_equal(found_coords, coords)
        assert_close(found, values)
    else:
        dense = np.full(result.shape, fill)
        dense[tuple(coords)] = values
        assert_close(result.toarray(), dense)
