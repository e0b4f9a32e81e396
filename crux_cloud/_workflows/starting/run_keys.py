"""The `key=` of a run, and the name of that key's lock."""

from __future__ import annotations

from typing import Any

from crux_cloud._codec import digest
from crux_cloud._errors import ConfigError
from crux_cloud._user_code import call_user
from crux_cloud._util import digits_or_same, namespace_of
from crux_cloud._workflows.declaring import Definition


def key_of(definition: Definition, given: Any) -> str:
    """Call the workflow's `key=` function with a run's input, and return the key as text."""
    assert definition.key
    key = digits_or_same(call_user("key=", definition.key, definition.typed_input(given, definition.key)))
    if not isinstance(key, str) or not key:
        message = f"The key= of workflow {definition.name!r} must return text that isn't empty, or a whole number."
        raise ConfigError(message, code="invalid_key")
    return key


def lock_of(workflow: str, key: str, confinement: str | None = None) -> str:
    """Return the name of the item that says which run has this key. Each confinement has keys of its own."""
    return digest([workflow, key, *namespace_of(confinement)])[:32]
