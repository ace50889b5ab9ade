"""The spellings of formats."""

import pytest

import coiterate as co


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("csr", "dense,compressed"),
        ("csr", " CSR "),
        ("csc", "(row, column) -> (column : dense, row : compressed)"),
        ("dcsr", "compressed, compressed"),
        ("dcsc", "(i,j)->(j:compressed,i:compressed)"),
        ("coo", "compressed(nonunique),singleton(soa)"),
        ("coo", "compressed(nonunique),singleton(nonunique),singleton"),
        ("csf", "compressed,compressed,compressed"),
        ("dense", "dense,dense"),
        (
            "bsr(2,3)",
            "(i, j) -> (i floordiv 2 : dense, j floordiv 3 : compressed, i mod 2 : dense,"
            " j mod 3 : dense)",
        ),
    ],
)
def test_spellings_of_one_format_are_equal(name, spelling):
    format = co.Format(spelling)
    assert format == co.Format(name) and hash(format) == hash(co.Format(name))
    assert repr(format) == f"Format('{name}')"
    assert format != co.Format("batch,compressed")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a name .*found the end"),
        ("crs", r"expected a name \(dense, csr.*found 'crs'"),
        ("bsr", "a block shape"),
        ("bsr(0,2)", "a whole number from 1"),
        ("dense,compressed(sorted)", "a property"),
        ("dense(nonunique)", "cannot be nonunique"),
        ("singleton", "cannot come first"),
        ("dense,batch", "must come first"),
        ("dense,structured[2, 4]", "over a group of 4"),
        ("(i, i) -> (i : dense)", "a new name"),
        ("(i, j) -> (i : dense)", "dimension j needs one level"),
        ("(i) -> (i floordiv 2 : dense, i mod 3 : dense)", "the same b"),
        ("dense," * 32 + "dense", "at most 32 dimensions"),
        (" " * 9000 + "dense,dense", "at most 8192 characters"),
    ],
)
def test_bad_formats_name_the_cause(text, message):
    with pytest.raises(co.FormatError, match=message):
        co.Format(text)
