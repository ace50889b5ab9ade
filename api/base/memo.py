"""A bounded dictionary that threads share without a lock."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Memo(dict[_Key, _Value]):
    """Forgets only its oldest entry when it is full.

    Each step is one call on the dict, which is atomic with or without the GIL. A lock could be
    left held in the child of a fork.
    """

    __slots__ = ("_capacity",)

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity

    def remember(self, key: _Key, value: _Value) -> _Value:
        """Stores the value, and gives it back."""
        self[key] = value
        while len(self) > self._capacity:
            try:
                self.pop(next(iter(self)), None)
            except (RuntimeError, StopIteration):  # another thread changed it meanwhile
                continue
        return value
