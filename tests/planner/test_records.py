"""Records behave as frozen dataclasses do."""

from dataclasses import FrozenInstanceError, field, replace

import numpy as np
import pytest

from coiterate.planner.program.constants import literal
from coiterate.planner.records import record, value_record


@record
class Point:
    x: int
    y: int = 2


@value_record
class Labelled(Point):
    label: str = field(default="", compare=False)


def test_fields_come_by_place_by_name_or_by_default():
    assert vars(Point(1)) == vars(Point(y=2, x=1)) == vars(replace(Point(5), x=1))
    assert vars(Labelled(1, label="a")) == {"x": 1, "y": 2, "label": "a"}


@pytest.mark.parametrize(("values", "named"), [((), {}), ((1, 2, 3), {}), ((1,), {"z": 3})])
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Point takes x, y"):
        Point(*values, **named)


def test_a_field_cannot_change():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2


def test_only_value_records_compare_by_their_fields():
    assert Point(1) != Point(1)
    assert len({Labelled(1, 2, "a"), Labelled(1, 2, "b"), Labelled(1, 3)}) == 2


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_equal_long_doubles_are_one_constant_whatever_their_padding(dtype):
    values = np.full(2 * np.dtype(dtype).itemsize, 255, np.uint8).view(dtype)
    values[1:] = np.zeros(1, dtype)
    np.add(dtype(1), 0, out=values)
    assert literal(values[0]) == literal(values[1]) == literal(dtype(1))
    assert literal(dtype(0)) != literal(-dtype(0))
    assert literal(dtype(1)) != literal(dtype(1) + np.finfo(dtype).eps)
