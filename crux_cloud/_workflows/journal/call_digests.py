"""What a step was given, as short digests for its record: its arguments, and the data that its function closes over."""

from __future__ import annotations

import contextlib
import inspect
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast

from crux_cloud._codec import fingerprint, is_container

GIVEN = "__crux_given__"
"""The attribute in which a library's function has its own `CallDigests`, or None if there is nothing to compare."""
_MOST_PARTS = 16
_SLOT_LENGTH = 4
_ALTERED = "~"

Digester = Callable[[object], str | None]


class Part(NamedTuple):
    """One argument, or one closed-over value."""

    slot: str
    """A short hash of its position or its name."""
    fingerprint: str
    value: object
    is_mutable: bool

    @property
    def identity(self) -> Hashable:
        """A container stays the same one when a step alters it."""
        return id(self.value) if self.is_mutable else self.slot + self.fingerprint


class CallDigests(NamedTuple):
    arguments: tuple[Part, ...]
    closed_over: tuple[Part, ...] = ()

    @classmethod
    def of(cls, **arguments: object) -> CallDigests:
        return cls(parts_of([("", tuple(arguments.values()))]))

    @classmethod
    def of_call(cls, call: Callable[..., Any], digest: Digester) -> CallDigests | None:
        """Digest the arguments that are bound to a function, and the data that it closes over."""
        fn, args, keywords = unbind(call)
        if hasattr(fn, GIVEN):
            return cast("CallDigests | None", getattr(fn, GIVEN))
        return cls(parts_of(_by_position(fn, args, keywords), digest), parts_of(_closed_over_by(fn), digest))

    def closing_over(self, **values: object) -> CallDigests:
        return self._replace(closed_over=parts_of(values.items()))

    def write(self, build: str = "", later: CallDigests | None = None) -> str:
        """Make a record's `given`. `later` is what the step has made of it, and `build` names the code."""
        arguments, closed_over = map(_write_parts, self, later or self)
        may_be_altered = self.closed_over or any(part.is_mutable for part in self.arguments)
        return f"{arguments};{closed_over};{build if may_be_altered else ''}"


class Recorded(NamedTuple):
    """A record's `given`. By its slot, each part has its fingerprint, and a second if the step has altered it."""

    arguments: dict[str, list[str]]
    closed_over: dict[str, list[str]]
    build: str

    @classmethod
    def read(cls, text: str) -> Recorded:
        arguments, closed_over, build, *_ = text.split(";")
        return cls(_read_parts(arguments), _read_parts(closed_over), build)

    @property
    def altered(self) -> set[str]:
        """The fingerprints of the parts that the step has altered."""
        parts = (*self.arguments.values(), *self.closed_over.values())
        return {each for fingerprints in parts if len(fingerprints) > 1 for each in fingerprints}


def parts_of(named: Iterable[tuple[str, object]], digest: Digester = fingerprint) -> tuple[Part, ...]:
    """Digest those of the values that are data."""
    parts: list[Part] = []
    for name, value in named:
        if len(parts) < _MOST_PARTS and (digested := digest(value)):
            is_mutable = is_container(value) and not isinstance(value, tuple | frozenset)
            parts.append(Part(_slot(name), digested, value, is_mutable))
    return tuple(parts)


def _write_parts(parts: Sequence[Part], later: Sequence[Part]) -> str:
    if later is parts:
        return ",".join([part.slot + part.fingerprint for part in parts])
    now = {part.slot: part.fingerprint for part in later}
    versions = {part.slot: dict.fromkeys([part.fingerprint, now.get(part.slot, "")]) for part in parts}
    return ",".join(slot + _ALTERED.join(fingerprints) for slot, fingerprints in versions.items())


def _read_parts(text: str) -> dict[str, list[str]]:
    return {each[:_SLOT_LENGTH]: each[_SLOT_LENGTH:].split(_ALTERED) for each in text.split(",") if each}


def unbind(fn: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """Take a `functools.partial` apart, into its function, arguments and keywords."""
    args, keywords = tuple[Any, ...](), dict[str, Any]()
    while isinstance(fn, partial):
        args, keywords = (*fn.args, *args), fn.keywords | keywords
        fn = fn.func
    return fn, args, keywords


@lru_cache(maxsize=1024)
def _slot(name: str) -> str:
    return f"{zlib.crc32(name.encode(errors='replace')):08x}"[:_SLOT_LENGTH]


def _by_position(fn: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> list[tuple[str, Any]]:
    """An argument is the same whether it is passed by position or by name."""
    code = getattr(inspect.unwrap(fn), "__code__", None) if keywords else None
    names = code.co_varnames[inspect.ismethod(fn) : code.co_argcount] if code else ()
    arguments = {str(at): value for at, value in enumerate(args)}
    arguments |= {str(names.index(name)) if name in names else name: value for name, value in keywords.items()}
    return sorted(arguments.items())


def _closed_over_by(fn: Callable[..., Any]) -> Iterator[tuple[str, object]]:
    if not inspect.isfunction(fn):
        yield "self", getattr(fn, "__self__", fn)
    if inspect.isfunction(fn := inspect.unwrap(fn)):
        code = fn.__code__
        yield from zip(reversed(code.co_varnames[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False)
        yield from (fn.__kwdefaults__ or {}).items()
        for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                yield name, cell.cell_contents
