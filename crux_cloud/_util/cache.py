"""A warm function's memory of things that never change."""

from __future__ import annotations

import threading
from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """A cache that forgets the least recently used entries once their sizes add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: str) -> T | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            value, _ = self._entries[key]
            return value

    def pop(self, key: str) -> T | None:
        with self._lock:
            value, size = self._entries.pop(key, (None, 0))
            self._room += size
            return value

    def put(self, key: str, value: T, size: int) -> None:
        with self._lock:
            self.pop(key)
            self._entries[key] = (value, size)
            self._room -= size
            while self._room < 0:
                _, (_, oldest_size) = self._entries.popitem(last=False)
                self._room += oldest_size
