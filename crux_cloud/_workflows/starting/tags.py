"""A run's tags: those that it inherits, then those of its workflow's `tags=`, then those that its starter gave.

A confined run has the tags of its confinement, and none of those three may give them other values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud._store import RunRecord, copy_with
from crux_cloud._types import Event
from crux_cloud._user_code import call_user
from crux_cloud._util import check_tags, contradicted, tags_of
from crux_cloud._workflows.declaring import Definition


def with_given_tags(run: RunRecord, inherited: Mapping[str, str], given: Mapping[str, str]) -> RunRecord:
    if run.confinement:
        whose = f"The tags for workflow {run.workflow!r}"
        _refuse_another_tenants(run, given, whose)
        given = {name: value for name, value in tags_of(run.confinement).items() if name not in inherited} | dict(given)
        check_tags({**inherited, **given}, whose)
    return copy_with(run.with_tags({**inherited, **given}), given_tags=frozenset(given))


def lacks_own_tags(run: RunRecord, definition: Definition) -> bool:
    return definition.tags is not None and not run.has_own_tags


def with_own_tags(run: RunRecord, definition: Definition, read_input: Callable[[], Any]) -> RunRecord:
    """Add the tags that the workflow's `tags=` function gives. Any error of that function is raised."""
    whose = f"The tags from the tags= of workflow {definition.name!r}"
    own = check_tags(_call_tags_function(run, definition, read_input()), whose)
    _refuse_another_tenants(run, own, whose)
    not_overridden = {name: value for name, value in own.items() if name not in run.given_tags}
    tags = check_tags(run.tags | not_overridden, whose)
    return copy_with(run.with_tags(tags), given_tags=run.given_tags.union(own), has_own_tags=True)


def _refuse_another_tenants(run: RunRecord, tags: Mapping[str, str], whose: str) -> None:
    if name := contradicted(run.confinement, tags):
        raise ConfigError(
            f"{whose} are refused: the run came of an API key that is confined to another value of {quote(name)}. "
            "Start work for another tenant with that tenant's key, or with one that isn't confined.",
            code="invalid_tags",
        )


def _call_tags_function(run: RunRecord, definition: Definition, given: Any) -> object:
    assert definition.tags
    is_from_an_event = isinstance(given, Event) or run.collected is not None
    is_the_usual_input = not run.first and (is_from_an_event or not definition.selectors)
    try:
        return call_user("tags=", definition.tags, definition.typed_input(given, definition.tags))
    except Exception:
        if is_the_usual_input:
            raise
        # The function was written for an event, or for a chain's first input. This run has another kind.
        return {}
