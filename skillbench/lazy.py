"""A property that is computed on first use, without making other threads wait."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Like `functools.cached_property`, which before Python 3.12 locks every instance at once."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value  # later lookups find this, and not us
        return value
