"""Tags as users give them: the pairs of text by which runs are found."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from crux_cloud._errors import ConfigError, quote

from .names import MAX_NAME
from .text import well_formed

MAX_TAGS = 10

Tags = Mapping[str, str | int]

_SEPARATORS = ":="  # Between a name and its value, in a URL and on the command line.


def digits_or_same(value: object) -> object:
    """Give a whole number as its digits, and anything else as it is."""
    is_whole_number = isinstance(value, int) and not isinstance(value, bool)
    return f"{value:d}" if is_whole_number and abs(value) < 10**MAX_NAME else value  # type: ignore[arg-type]


def check_tags(given: object, whose: str = "The tags") -> dict[str, str]:
    """Return the tags as text, or refuse them. No message shows a value, which may be a person's."""
    if not isinstance(given, Mapping):
        raise _refusal(whose, f"they are of type {type(given).__name__}", 'Give a dict, such as {"customer": "c7"}.')
    if len(given) > MAX_TAGS:
        raise _refusal(whose, f"there are {len(given)}", f"A run can have {MAX_TAGS}, with those that it inherits.")
    tags = {}
    for name, value in given.items():
        text = digits_or_same(value)
        if fault := _fault_as_text(name) or _fault_as_name(name):
            raise _refusal(
                whose, f"the name {quote(name)} {fault}", f"Give 1 to {MAX_NAME} characters, without : or =."
            )
        if fault := _fault_as_text(text):
            remedy = f"Give text of 1 to {MAX_NAME} characters, or a whole number."
            raise _refusal(whose, f"the value of {quote(name)} {fault}", remedy)
        assert isinstance(text, str)
        tags[str.__str__(name)] = str.__str__(text)  # The text of a str enum's member is its value.
    return dict(sorted(tags.items()))


def parse_tags(pairs: Iterable[str], separator: str) -> dict[str, str]:
    """Read tags that are each written as a name, the separator and a value."""
    tags: dict[str, str] = {}
    for pair in pairs:
        name, found, value = pair.partition(separator)
        if not found:
            raise _refusal("The tags", f"one has no {separator!r}", f"Write each as customer{separator}c7.")
        if tags.setdefault(name, value) != value:
            raise _refusal("The tags", f"{quote(name)} has two values", "A run has only one for each name.")
    return check_tags(tags)


def _fault_as_text(text: object) -> str | None:
    if not isinstance(text, str):
        return f"is of type {type(text).__name__}"
    if not text:
        return "is empty"
    if len(text) > MAX_NAME:
        return f"has {len(text)} characters"
    return None if well_formed(text) == text else "has half of a surrogate pair"


def _fault_as_name(name: str) -> str | None:
    if separator := next((each for each in _SEPARATORS if each in name), None):
        return f"has {separator!r}"
    return None if name.isprintable() else "has a control or invisible character"


def _refusal(whose: str, fault: str, remedy: str) -> ConfigError:
    return ConfigError(f"{whose} are refused: {fault}. {remedy}", code="invalid_tags")
