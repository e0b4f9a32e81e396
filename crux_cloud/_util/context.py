"""Setting a context variable for the length of a `with` block."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import ClassVar, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")


class Setting(Generic[T]):
    """Gives a context variable a value within a `with` block.

    It isn't a `@contextmanager`, which assigns to an exception that passes through: a user's may be frozen.
    """

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._variable.reset(self._token)


class WatchedSetting(Setting[T]):
    """A `Setting` that keeps track of the threads which may be working for its block without having its value.

    While the block lasts, any thread may have been handed such work. Afterwards, only one that has started meanwhile.
    """

    _under_way: ClassVar[set[object]] = set()
    _started_meanwhile: ClassVar[WeakSet[threading.Thread]] = WeakSet()

    def __enter__(self) -> None:
        self._earlier_threads = threading.enumerate()
        self._under_way.add(self)
        super().__enter__()

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        self._started_meanwhile.update(set(threading.enumerate()).difference(self._earlier_threads))
        self._under_way.discard(self)

    @classmethod
    def may_have_lost_its_value(cls) -> bool:
        """Tell whether this is such a thread. The main one is never handed work in that way."""
        thread = threading.current_thread()
        return thread is not threading.main_thread() and bool(cls._under_way or thread in cls._started_meanwhile)
