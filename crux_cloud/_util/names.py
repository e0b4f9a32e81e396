"""Names, and the patterns that match them."""

from __future__ import annotations

from crux_cloud._errors import ConfigError, CruxError, SignalError, quote

MAX_NAME = 200
MAX_KEY = 1024
RESERVED = "crux."
VERIFY = "crux.verify"
"""What the names of the events and workflows of `crux verify` begin with."""

_NOT_IN_A_SEGMENT = "*/ "


def _problem_with_label(text: object) -> str | None:
    if not isinstance(text, str):
        return f"it is of type {type(text).__name__}, not text"
    if not text:
        return "it is empty"
    if len(text) > MAX_NAME:
        return f"it has {len(text)} characters, and the limit is {MAX_NAME}"
    if not text.isprintable():
        return "it has a control or invisible character"
    return None


def _problem_with_name(text: str, wildcards: tuple[str, ...] = ()) -> str | None:
    if problem := _problem_with_label(text):
        return problem
    for segment in text.split("."):
        if not segment:
            return "it has an empty segment"
        for character in _NOT_IN_A_SEGMENT:
            if character in segment and segment not in wildcards:
                return f"it has {character!r} in a segment"
    return None


def check_label(text: str, what: str, error: type[CruxError] = ConfigError) -> str:
    """Check free text that identifies something: a step's name, or an id."""
    if problem := _problem_with_label(text):
        raise error(
            f"{what} {quote(text)} is refused: {problem}. Give 1 to {MAX_NAME} printable characters.",
            code="invalid_name",
        )
    return text


def check_name(name: str, what: str, error: type[CruxError] = ConfigError, *, reserved: bool = False) -> str:
    """Check a dotted name. `reserved` admits the library's own, which users may read but not make."""
    problem = _problem_with_name(name)
    if not problem and not reserved and name.startswith(RESERVED):
        problem = f"names under {RESERVED!r} are the library's own"
    if problem:
        raise error(
            f"{what} {quote(name)} is refused: {problem}. Use dot-separated words, such as 'user.created'.",
            code="invalid_name",
        )
    return name


def check_emitted_name(name: str) -> str:
    """Check the name of an event from outside. Of the library's own names, only those of `crux verify` pass."""
    is_for_verify = isinstance(name, str) and name.startswith(f"{VERIFY}.")
    return check_name(name, "Event name", SignalError, reserved=is_for_verify)


def as_segments(text: str) -> str:
    """Turn another system's name for something into segments, with `-` for each character that a name can't have."""
    text = text[: MAX_NAME + 1]  # One more than fits, so that a name that is too long is still refused.
    cleaned = "".join(each if each.isprintable() and each not in _NOT_IN_A_SEGMENT else "-" for each in text)
    return ".".join(segment for segment in cleaned.split(".") if segment)


class Pattern:
    """A name in which `*` stands for one segment, and `**` for any number of them."""

    def __init__(self, text: str) -> None:
        if problem := _problem_with_name(text, wildcards=("*", "**")):
            raise ConfigError(
                f"Pattern {quote(text)} is refused: {problem}. Use a name in which whole segments are "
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
