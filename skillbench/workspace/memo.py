"""Results that the tasks of one command share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

Value = TypeVar("Value")

MAX_ENTRIES = 64


class Memo:
    """Works out each key's value once, even if several threads ask. It keeps the latest used."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[Lock, list[Any]]] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        with self._lock:
            lock, found = self._entries.setdefault(key, (Lock(), []))
            self._entries.move_to_end(key)
            if len(self._entries) > MAX_ENTRIES:
                self._entries.popitem(last=False)
        with lock:
            if not found:
                found.append(compute())
        value: Value = found[0]
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._entries.pop(key, None)
