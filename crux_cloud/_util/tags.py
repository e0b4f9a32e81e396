"""Tags as users give them: the pairs of text by which runs are found."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping

from crux_cloud._errors import ConfigError, quote

from .names import MAX_NAME
from .text import well_formed

MAX_TAGS = 10

Tags = Mapping[str, str | int]

_SEPARATORS = ":="  # Between a name and its value, in a URL and on the command line.


def digits_or_same(value: object) -> object:
    """Return a whole number as its digits, and anything else as it is."""
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 10**MAX_NAME:
        return f"{value:d}"
    return value


def check_tags(given: object, whose: str = "The tags") -> dict[str, str]:
    """Return the tags as text, or refuse them. No message shows a value, which may be a person's."""
    if not isinstance(given, Mapping):
        raise _refusal(whose, f"they are of type {type(given).__name__}", 'Give a dict, such as {"customer": "c7"}.')
    if len(given) > MAX_TAGS:
        raise _refusal(whose, f"there are {len(given)}", f"A run can have {MAX_TAGS}, with those that it inherits.")
    tags = dict(_checked_tag(name, value, whose) for name, value in given.items())
    return dict(sorted(tags.items()))


def _checked_tag(name: str, value: object, whose: str) -> tuple[str, str]:
    if problem := _problem_with_name(name):
        raise _refusal(whose, f"the name {quote(name)} {problem}", f"Give 1 to {MAX_NAME} characters, without : or =.")
    text = digits_or_same(value)
    if problem := _problem_with_text(text):
        remedy = f"Give text of 1 to {MAX_NAME} characters, or a whole number."
        raise _refusal(whose, f"the value of {quote(name)} {problem}", remedy)
    assert isinstance(text, str)
    return str.__str__(name), str.__str__(text)  # The text of a str enum's member is its value.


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


def confinement_to(tags: Mapping[str, str]) -> str | None:
    """Return the *confinement* to these tags, as it is stored and compared. With no tags there is none.

    An API key may have one. Each run and event that comes of the key, however indirectly, then has the same.
    """
    return json.dumps(dict(tags), sort_keys=True, separators=(",", ":"), ensure_ascii=False) if tags else None


def tags_of(confinement: str | None) -> dict[str, str]:
    return json.loads(confinement) if confinement else {}


def namespace_of(confinement: str | None) -> list[str]:
    """Return what to add to the parts of a digest, so that it differs in each confinement."""
    return [confinement] if confinement else []


def contradicted(confinement: str | None, tags: Mapping[str, str]) -> str | None:
    """Return the name of one of the confinement's tags that has another value in `tags`, if there is one."""
    return next((name for name, value in tags_of(confinement).items() if tags.get(name, value) != value), None)


def _problem_with_text(text: object) -> str | None:
    if not isinstance(text, str):
        return f"is of type {type(text).__name__}"
    if not text:
        return "is empty"
    if len(text) > MAX_NAME:
        return f"has {len(text)} characters"
    if well_formed(text) != text:
        return "has half of a surrogate pair"
    return None


def _problem_with_name(name: str) -> str | None:
    if problem := _problem_with_text(name):
        return problem
    for separator in _SEPARATORS:
        if separator in name:
            return f"has {separator!r}"
    if not name.isprintable():
        return "has a control or invisible character"
    return None


def _refusal(whose: str, problem: str, remedy: str) -> ConfigError:
    return ConfigError(f"{whose} are refused: {problem}. {remedy}", code="invalid_tags")
