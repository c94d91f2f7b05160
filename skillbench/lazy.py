"""A property that is computed on first use, without making other threads wait."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Before Python 3.12, `cached_property` has one lock for all of a class's objects."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Value:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
