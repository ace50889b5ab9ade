"""A Format beside its text, and MLIR's encodings as they are written there."""

import pytest

import coiterate as co

CSR = "map = (d0, d1) -> (d0 : dense, d1 : compressed)"


def test_a_format_equals_any_text_that_spells_it():
    csr = co.Format("dense,compressed")
    assert csr == "csr" == csr and csr == " CSR" and csr == "(a, b) -> (a : dense, b : compressed)"
    assert csr != "csc" and csr != "no such format" and csr != "" and csr != 3
    assert csr in {"csr", "csc"} and co.Format("compressed(nonunique),singleton") in {"coo"}


@pytest.mark.parametrize(
    "text",
    [
        f"#sparse_tensor.encoding<{{ {CSR} }}>",
        f"#CSR = #sparse_tensor.encoding<{{\n  {CSR},  // rows first\n  crdWidth = 8\n}}>",
        f"#sparse_tensor.encoding<{{ posWidth = 0, {CSR}, implicitVal = 0.000000e+00 : f32 }}>",
    ],
)
def test_an_encoding_is_its_map(text):
    assert co.Format(text) == co.Format("csr")


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (f"{CSR}, explicitVal = 1 : i32", "explicitVal is not"),
        (f"{CSR}, implicitVal = 0.5 : f64", "implicitVal other than 0"),
        (f"{CSR}, posWidth = 7", "posWidth must"),
        (f"{CSR}, {CSR}", "a new part"),
        ('lvlTypes = ["dense"]', "lvlTypes is not"),
        ("posWidth = 32", "no map"),
        ("map = (i : #sparse_tensor<slice(1, 4, 1)>) -> (i : dense)", "slice of dimension i"),
        ("map = {l} (i = l) -> (l = i : dense)", "inverse map"),
        ("map = (i)[c] -> (i : dense)", "symbols"),
    ],
)
def test_a_part_that_cannot_be_honoured_is_named(parts, message):
    with pytest.raises(co.FormatError, match=message):
        co.Format(f"#sparse_tensor.encoding<{{ {parts} }}>")


def test_every_truncation_of_an_encoding_is_refused():
    text = f"#a = #sparse_tensor.encoding<{{ {CSR}, posWidth = 32 }}>"
    for length in range(len(text)):
        with pytest.raises(co.FormatError):
            co.Format(text[:length])
