"""The results of the operations on API keys."""

from typing_extensions import TypedDict


class KeySummary(TypedDict):
    id: str
    created: str
    """The date, in UTC."""
    grants: list[str]
    """A read-only key has only `read`."""
    patterns: list[str]
    tags: dict[str, str]
    """The key is confined to runs with these."""
    name: str


class KeyListing(TypedDict):
    keys: list[KeySummary]


class NewKey(TypedDict):
    id: str
    key: str
    """The key itself, which can't be had again."""
