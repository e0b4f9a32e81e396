"""One listing from many sorted ones, such as those of each name or shard."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeVar

from .threads import in_parallel

T = TypeVar("T")

_READS_AT_ONCE = 32


def merged(
    reads: Iterable[Iterator[T]], *, key: Callable[[T], Any] | None = None, reverse: bool = False
) -> Iterator[T]:
    """Merge sorted reads lazily. A merge needs the first page of each, so those are asked for side by side."""
    begun = in_parallel(_with_first_page_read, list(reads), _READS_AT_ONCE)
    yield from heapq.merge(*begun, key=key, reverse=reverse)  # type: ignore[arg-type]


def _with_first_page_read(read: Iterator[T]) -> Iterator[T]:
    first = list(islice(read, 1))
    return chain(first, read)
