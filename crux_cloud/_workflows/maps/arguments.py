"""Checking what `step.map` is given."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from crux_cloud._errors import ConfigError, quote
from crux_cloud._limits import Limit
from crux_cloud._store import MapTerms
from crux_cloud._workflows.declaring import check_flag

MAX_ITEMS = 100_000
# A cancel visits every live child, so their number is bounded as a run's steps are.
_MAX_CONCURRENCY = 10_000
_DEFAULT_CONCURRENCY = 1000


def check_map(
    name: str, items: object, concurrency: object, *, fail_fast: bool, return_exceptions: bool, keep_outputs: bool
) -> tuple[list[Any], MapTerms]:
    """Return the items as a list, and the terms of the map's root."""
    room = _checked_concurrency(concurrency)
    check_flag(fail_fast, "The fail_fast= of step.map")
    check_flag(return_exceptions, "The return_exceptions= of step.map")
    check_flag(keep_outputs, "The keep_outputs= of step.map")
    if fail_fast and return_exceptions:
        raise ConfigError("step.map takes either fail_fast= or return_exceptions=, but not both.")
    listed = _listed(name, items)
    return listed, MapTerms(len(listed), 0, len(listed), room, fail_fast, return_exceptions, keep_outputs)


def _checked_concurrency(given: object) -> int:
    if given is None:
        return _DEFAULT_CONCURRENCY
    if type(given) is int and 1 <= given <= _MAX_CONCURRENCY:
        return given
    if isinstance(given, Limit):
        raise ConfigError(
            "The concurrency= of step.map is a number of children, not a Limit. A Limit goes on the child, as in "
            "@app.workflow(name, limit=...)."
        )
    raise ConfigError(
        f"The concurrency of step.map must be a whole number from 1 to {_MAX_CONCURRENCY:,}, not {quote(given)}."
    )


def _listed(name: str, items: object) -> list[Any]:
    if isinstance(items, set | frozenset):
        raise ConfigError(f"Step {name!r} was given a set, whose order varies between replays. Give sorted(items).")
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise ConfigError(f"Step {name!r} needs a list of items, one for each child, not {type(items).__name__}.")
    listed = list(islice(items, MAX_ITEMS + 1))
    if len(listed) > MAX_ITEMS:
        raise ConfigError(
            f"step.map({quote(name)}) was given more than {MAX_ITEMS:,} items, which is the limit. Make each item a "
            "batch, and have the child handle it in one step or with a step.map of its own.",
            code="too_many_items",
        )
    return listed
