"""What an operator's forms are filled from, as JSON for tools that don't have the app's code.

The forms are only a convenience. So a type that can't be described stops neither the sweeper nor a run.
"""

from __future__ import annotations

import contextlib
import json
from typing import TYPE_CHECKING, Any

from crux_cloud._codec import compact_json
from crux_cloud._errors import ConfigError

from .definition import Definition

if TYPE_CHECKING:
    from crux_cloud._codec import Schema


def how_it_starts(definition: Definition) -> dict[str, Any]:
    """Return the events that a workflow is on, whether it has a schedule, and the schema of its input."""
    sources = [{"source": each.pattern.text, "match": each.match.as_json() or None} for each in definition.selectors]
    schema = None
    if not sources:
        with contextlib.suppress(ConfigError):
            schema = definition.input_schema
    return {
        "on": sources,
        "cron": definition.schedule is not None,
        "input": json.loads(schema_as_text(schema) or "null"),
    }


def schema_as_text(schema: Schema | None) -> str | None:
    """Return the JSON Schema as text, or None if there is none or it can't be made."""
    if schema is None:
        return None
    try:
        return compact_json(schema.json_schema())
    except Exception:  # Making it calls the type's own methods.
        return None
