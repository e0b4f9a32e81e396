"""Names, and the patterns that match them."""

from __future__ import annotations

from crux_cloud._errors import ConfigError, CruxError, SignalError, quote

MAX_NAME = 200
MAX_KEY = 1024
RESERVED = "crux."
VERIFY = "crux.verify"
"""What the names of the events and workflows of `crux verify` begin with."""


def _fault_as_label(text: object) -> str | None:
    if not isinstance(text, str):
        return f"it is of type {type(text).__name__}, not text"
    if not text:
        return "it is empty"
    if len(text) > MAX_NAME:
        return f"it has {len(text)} characters, and the limit is {MAX_NAME}"
    return None if text.isprintable() else "it has a control or invisible character"


def _fault_as_name(text: str, wildcards: tuple[str, ...] = ()) -> str | None:
    if fault := _fault_as_label(text):
        return fault
    for segment in text.split("."):
        if not segment:
            return "it has an empty segment"
        for character in "*/ ":
            if character in segment and segment not in wildcards:
                return f"it has {character!r} in a segment"
    return None


def check_label(text: str, what: str, error: type[CruxError] = ConfigError) -> str:
    """Check free text that identifies something: a step's name, or an id."""
    if fault := _fault_as_label(text):
        raise error(
            f"{what} {quote(text)} is refused: {fault}. Give 1 to {MAX_NAME} printable characters.", code="invalid_name"
        )
    return text


def check_name(name: str, what: str, error: type[CruxError] = ConfigError, *, reserved: bool = False) -> str:
    """Check a dotted name. `reserved` admits the library's own, which users may read but not make."""
    fault = _fault_as_name(name)
    if not fault and not reserved and name.startswith(RESERVED):
        fault = f"names under {RESERVED!r} are the library's own"
    if fault:
        raise error(
            f"{what} {quote(name)} is refused: {fault}. Use dot-separated words, such as 'user.created'.",
            code="invalid_name",
        )
    return name


def check_emitted_name(name: str) -> str:
    """Of the library's own names, only those of `crux verify` may come from outside."""
    return check_name(name, "Event name", SignalError, reserved=isinstance(name, str) and name.startswith(f"{VERIFY}."))


def as_segments(text: str) -> str:
    """Another system's name for something, with `-` for each character that a name can't have."""
    kept = "".join(each if each.isprintable() and each not in "*/ " else "-" for each in text[: MAX_NAME + 1])
    return ".".join(filter(None, kept.split(".")))


class Pattern:
    """A name in which `*` stands for one segment, and `**` for any number of them."""

    def __init__(self, text: str) -> None:
        if fault := _fault_as_name(text, wildcards=("*", "**")):
            raise ConfigError(
                f"Pattern {quote(text)} is refused: {fault}. Use a name in which whole segments are "
                "'*' or '**', such as 'user.*'.",
                code="invalid_pattern",
            )
        self.text = text
        self._segments = text.split(".")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pattern) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def matches(self, name: str) -> bool:
        if "*" not in self.text:
            return name == self.text
        if name.startswith(RESERVED) and not self.text.startswith(RESERVED):
            return False
        words = name.split(".")
        # Every count of words that the segments so far can consume: no backtracking, so no slow pattern.
        reached = {0}
        for segment in self._segments:
            if segment == "**":
                reached = set(range(min(reached), len(words) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(words) and segment in ("*", words[at])}
            if not reached:
                return False
        return len(words) in reached
