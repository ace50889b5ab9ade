"""Frozen dataclasses that are quick to define.

`dataclass` compiles each method that it adds, which over the planner's hundred classes would be
much of the time to import the package. These share their methods' code instead.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def record(cls: _Class) -> _Class:
    """Makes a frozen dataclass whose instances compare by identity."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature for it
    declared = fields(dataclass(cls, init=False, repr=False, eq=False))
    names = tuple(item.name for item in declared)
    defaults = {item.name: item.default for item in declared if item.default is not MISSING}

    def initialise(self: Any, *values: Any, **named: Any) -> None:
        state = self.__dict__
        state.update(zip(names, values, strict=False))
        if named or len(values) != len(names):
            state.update(defaults | named, **state)
            if len(values) > len(names) or state.keys() ^ names:
                raise TypeError(f"{cls.__name__} takes {', '.join(names)}")

    return _add_methods(
        cls, __init__=initialise, __setattr__=_refuse_change, __delattr__=_refuse_change
    )


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_record(cls: _Class) -> _Class:
    """Makes a frozen dataclass whose instances are equal if their fields are."""
    values_of = attrgetter(*(item.name for item in fields(record(cls)) if item.compare))
    return _add_methods(
        cls,
        __eq__=lambda a, b: type(a) is type(b) and values_of(a) == values_of(b),
        __hash__=lambda self: hash(values_of(self)),
        __repr__=lambda self: f"{cls.__name__}({values_of(self)!r})",
    )


def _add_methods(cls: _Class, **methods: Any) -> _Class:
    for name, method in methods.items():
        setattr(cls, name, method)
    return cls


def _refuse_change(self: Any, name: str, *_: Any) -> NoReturn:
    raise FrozenInstanceError(f"cannot change {name!r} of a {type(self).__name__}")
