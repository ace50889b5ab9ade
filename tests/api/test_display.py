"""What `repr`, `print` and a notebook show."""

import base64
import re
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from storage_samples import RANKED_FORMATS, TWO_FOUR, dense_of, sample

import coiterate as co
from coiterate.display import text_html
from coiterate.display.pick_entries import sampler_of


def pictures(tensor):
    """The opacity of each picture's cells."""
    found = []
    for text in re.findall(r"base64,([^\"]+)", tensor._repr_html_()):
        png = base64.b64decode(text)
        width, height = struct.unpack(">II", png[16:24])
        lines = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8)
        found.append(lines.reshape(height, 1 + 4 * width)[:, 4::4])
    return found


def test_repr_and_str():
    tensor = co.astensor([[0.1, np.inf], [np.inf, 2]], "csr", dtype="f4", fill_value=np.inf)
    line = "<Tensor shape=(2, 2), dtype=float32, format='csr', nnz=2, fill_value=inf>"
    assert repr(tensor) == line
    assert str(tensor) == f"{line}\n  [0, 0]  0.1\n  [1, 1]  2.0"
    view = co.astensor(np.arange(2000), "compressed")[::2]
    lines = str(view).splitlines()
    assert lines[0] == "<Tensor view shape=(1000,), dtype=int64, format='compressed'>"
    assert lines[5:8] == ["  [5]    10", "  ... 989 more", "  [995]  1990"]


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_every_format_and_view_is_sampled_and_drawn(ndim, format):
    tensor, dense = sample(np.random.default_rng(0), ndim, format, fill=3)
    view = co.pad(tensor[::-2], 1).T, np.pad(dense[::-2], 1, constant_values=3).T
    for shown, expected in ((tensor, dense), view):
        sampler = sampler_of(shown._storage, shown._axes)
        coords, values = sampler.at(np.arange(sampler.n_entries))
        np.testing.assert_array_equal(dense_of(coords, values, expected.shape, 3), expected)
        mask = np.atleast_2d(expected != 3)
        masks = [mask.any(axis) for axis in (2, 1, 0)] if ndim == 3 else [mask]
        for picture, wanted in zip(pictures(shown), masks, strict=True):
            np.testing.assert_array_equal(picture > 0, wanted)


def test_a_structured_level_is_drawn():
    mask = np.arange(48).reshape(6, 8) % 3 == 0
    np.testing.assert_array_equal(pictures(co.astensor(mask, TWO_FOUR))[0] > 0, mask)


def test_a_sample_misses_no_regular_band(monkeypatch):
    monkeypatch.setattr(text_html, "MOST_DRAWN", 4096)
    rows = np.arange(8192).repeat(2)
    tensor = co.from_coords([rows, np.tile([0, 8191], 8192)], np.ones(16384), (8192, 8192), "csr")
    assert "a sample of 4,096" in tensor._repr_html_()
    assert pictures(tensor)[0][:, [0, -1]].all()


def test_the_cost_does_not_follow_the_shape():
    size = 2**63 - 1
    corners = co.from_coords([[0, size - 1], [size - 1, 0]], [1, 2], (size, size))
    tall = co.from_coords([[4_999_999], [0]], [1], (5_000_000, 1), "csr")
    full = co.astensor(np.broadcast_to(np.int8(1), (2**31, 2**31)))
    tracemalloc.start()
    try:
        drawn = [pictures(tensor)[0] for tensor in (corners, tall, full)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15_000_000
    assert np.argwhere(drawn[0]).tolist() == [[0, 127], [127, 0]]
    assert np.argwhere(drawn[1]).tolist() == [[127, 0]]
    assert drawn[2].mean() > 150
    assert str(corners).endswith(f"[{size - 1}, 0]  2")


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (2, 2), (1,) * 32])
@pytest.mark.parametrize("format", ["dense", "coo", "csf"])
def test_tensors_with_nothing_to_draw(shape, format):
    tensor = co.astensor(np.zeros(shape), format)
    for shown in (tensor, co.pad(tensor, 1)[(0,) * len(shape[:1]) + (...,)]):
        assert len(str(shown).splitlines()) == 1 + shown.nnz
        assert not any(picture.any() for picture in pictures(shown))


def test_a_format_is_escaped():
    assert "(i, j) -&gt; (" in co.astensor(np.eye(4), TWO_FOUR)._repr_html_()
