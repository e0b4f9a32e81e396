"""The limits on the size and depth of users' values, and the errors that refuse a value."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal

from crux_cloud._errors import Issue, SignalError

from .models import is_container, serialized_parts

MAX_BYTES = 5 * 1024 * 1024
MAX_DEPTH = 64
# An object or array takes a hundred times the memory of its two brackets, and as a model several times that again.
MAX_CONTAINERS = 250_000
# Python refuses to print or parse longer integers.
MAX_DIGITS = 4300
_INTEGER_LIMIT = 10**MAX_DIGITS
# Sizes that are counted along the way are rough, so they refuse only what is well past the limit.
_ROUGH_LIMIT = 2 * MAX_BYTES
_LONG_WALK = 200_000
_TEXT = (str, bytes)
_JSON_CONTAINERS = (dict, list, tuple)

ValuePath = tuple[str | int, ...]


def show_path(path: Iterable[object]) -> str:
    shown = ".".join(str(part)[:80] for part in path)
    return shown if shown.isprintable() else ascii(shown)


def invalid(what: str, *issues: Issue) -> SignalError:
    listed = "; ".join(map(str, issues[:5]))
    if len(issues) > 5:
        listed += "; and more"
    return SignalError(f"{what} is refused: {listed}.", issues=issues[:100])


def too_large(what: str, size: int | None = None) -> SignalError:
    measured = "is larger than" if size is None else f"is {size:,} bytes, over"
    return SignalError(
        f"{what} {measured} the limit of {MAX_BYTES:,} bytes. Put the data in S3 and pass its key.", code="too_large"
    )


def _too_many_containers(what: str) -> SignalError:
    return SignalError(
        f"{what} is over the limit of {MAX_CONTAINERS:,} objects and arrays. Put the data in S3 and pass its key.",
        code="too_large",
    )


def _own_size(value: object) -> int:
    """Estimate the bytes that a value takes as text, without those of the parts within it."""
    if isinstance(value, _TEXT):
        return 2 + len(value)
    if isinstance(value, int):
        return 2 + min(value.bit_length() // 4, MAX_DIGITS)
    if isinstance(value, Decimal):
        return 2 + len(str(value))
    return 2


def check_extent(value: object, what: str) -> None:
    """Refuse a value that is huge as text, before pydantic expands it. A part that is shared is measured once."""
    sizes: dict[int, int] = {}
    kept_alive: list[object] = []  # Or a part that is made for the walk could be freed, and its id be used again.

    def measure(part: object, depth: int) -> int:
        if not is_container(part):
            return _own_size(part)
        if id(part) in sizes:
            return sizes[id(part)]
        if len(sizes) >= MAX_CONTAINERS:
            raise _too_many_containers(what)
        if depth > 2 * MAX_DEPTH:
            raise invalid(what, Issue("", f"it is nested more than {MAX_DEPTH} deep"))
        kept_alive.append(part)
        sizes[id(part)] = 0  # A cycle is left to whatever writes it, since a serializer may break it.
        size = _own_size(part)
        for inner in serialized_parts(part):
            size += measure(inner, depth + 1)
            if size > _ROUGH_LIMIT:
                raise too_large(what)
        sizes[id(part)] = size
        return size

    measure(value, 0)
    kept_alive.clear()  # `measure` refers to itself, so only the garbage collector would free the value.


class Walk:
    """Bounds one walk over a user's value, which may be cyclic, or small in memory and huge as text."""

    def __init__(self, root: object, what: str) -> None:
        self.what = what
        self._root = root
        self._measured = False
        self._size = 0
        self._containers = 0

    def refuse(self, path: ValuePath, reason: str) -> SignalError:
        return invalid(self.what, Issue(show_path(path), reason))

    def measure(self) -> None:
        """Check the size of the whole value, unless that has been done."""
        if not self._measured:
            self._measured = True
            check_extent(self._root, self.what)

    def visit(self, value: object, path: ValuePath) -> None:
        """Count one part, and refuse the value if that part takes it over a limit."""
        self._size += _own_size(value)
        if self._size > _ROUGH_LIMIT:
            raise too_large(self.what)
        if self._size > _LONG_WALK:
            self.measure()  # Walking shared parts up to the limit would take seconds.
        if isinstance(value, _JSON_CONTAINERS):
            self._containers += 1
        if self._containers > MAX_CONTAINERS:
            raise _too_many_containers(self.what)
        if len(path) > MAX_DEPTH:
            raise self.refuse(path[:3], f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        if isinstance(value, float) and not math.isfinite(value):
            raise self.refuse(path, "JSON has no NaN or infinity")
        if isinstance(value, int) and abs(value) >= _INTEGER_LIMIT:
            raise self.refuse(path, f"an integer may have {MAX_DIGITS} digits at most")
