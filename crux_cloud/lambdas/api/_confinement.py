"""What the routes for runs must check for a key that is confined to some tags.

The engine keeps all that comes of such a key within its confinement. But the key also reaches the runs that the app has
started with those tags, and their parents, children, successors and rivals for a `key=` may be anyone's.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from crux_cloud._errors import CruxError, quote
from crux_cloud._store import RunRecord, Store
from crux_cloud._types import Failure, Run, StepInfo
from crux_cloud._util import contradicted, in_parallel, tags_of
from crux_cloud._workflows import require_run

from ._request import Request

_LARGEST_FAMILY = 500
_MAY_BE_OF_ANY_TENANT = ("emit", "map")  # The results of these steps are of too many runs to check.
_ID = re.compile(r"\b[0-9a-f]{32}\b")


def tags_given(request: Request) -> dict[str, str]:
    """Return the tags in the query, unless one of them is another tenant's."""
    tags = request.tags
    if name := contradicted(request.caller.confinement, tags):
        message = f"This key is confined to another value of the tag {quote(name)}. Leave that tag out."
        raise CruxError(message, code="forbidden")
    return tags


def tags_to_check(request: Request, run: RunRecord) -> dict[str, str]:
    """Return the caller's tags, or none if every run that this one has to do with is certain to have them."""
    tags = request.caller.tags
    return {} if tags.items() <= tags_of(run.confinement).items() else tags


def without_other_tenants(request: Request, record: RunRecord, run: Run) -> Run:
    """Return the report of a run without receipts, and without the ids and outputs of runs that lack the tags."""
    tags = tags_to_check(request, record)
    if not tags:
        return run
    if not record.has_tags(tags):  # It has lost them while the request waited.
        require_run(request.runtime.bus, record.id, tags)
    failures = filter(None, [run.error, *(step.error for step in run.steps)])
    named = {run.parent_id, run.continued_as, *(step.child_id for step in run.steps)}
    named.update(id_ for failure in failures for id_ in _ID.findall(repr(vars(failure))))
    others = request.runtime.store.runs.get_many(sorted(filter(None, named)))
    hidden = {other.id for other in others if not other.has_tags(tags)}

    def shown(run_id: str | None) -> str | None:
        return None if run_id in hidden else run_id

    def shown_step(step: StepInfo) -> StepInfo:
        result = None if step.kind in _MAY_BE_OF_ANY_TENANT or step.child_id in hidden else step.result
        return replace(step, result=result, child_id=shown(step.child_id), error=_without_ids(step.error, hidden))

    return replace(
        run,
        parent_id=shown(run.parent_id),
        continued_as=shown(run.continued_as),
        error=_without_ids(run.error, hidden),
        steps=list(map(shown_step, run.steps)),
        waiting_on=[replace(wait, source=shown(wait.source)) for wait in run.waiting_on],
    )


def _without_ids(failure: Failure | None, hidden: set[str]) -> Failure | None:
    """Keep only the code of a failure that names one of those runs, since it may also quote that run's error."""
    if failure is None or hidden.isdisjoint(_ID.findall(repr(vars(failure)))):
        return failure
    return Failure(failure.code, "The reason is withheld from this key.", failure.step, is_bug=failure.is_bug)


def check_may_cancel(request: Request, run: RunRecord) -> None:
    _own_family(request, run, "cancel")


def check_may_retry(request: Request, run: RunRecord) -> None:
    definitions = request.runtime.workflows.definitions
    for each in _own_family(request, run, "retry"):
        if each.key_lock or (each.workflow in definitions and definitions[each.workflow].key):
            raise _refusal("retry", run, "it works under a key= that all tenants share")


def _own_family(request: Request, run: RunRecord, verb: str) -> list[RunRecord]:
    """Return the runs that a change to this one may reach, if they need checking. Refuse if any isn't the caller's."""
    tags = tags_to_check(request, run)
    family: list[RunRecord] = []
    for each in _family_of(request.runtime.store, run) if tags else ():
        if not (each.has_tags(tags) or each.erased_by):
            raise _refusal(verb, run, "its work is not this key's alone")
        if len(family) == _LARGEST_FAMILY:
            raise _refusal(verb, run, f"it is one of more than {_LARGEST_FAMILY} related runs, too many to check")
        family.append(each)
    return family


def _family_of(store: Store, run: RunRecord) -> Iterator[RunRecord]:
    """Read the run, its parent, children and successor, and then theirs. Each comes before its journal is read."""
    seen = {run.id}
    generation = [run]
    yield run
    while generation:
        ids = {id_ for related in in_parallel(partial(_related_to, store), generation) for id_ in related} - seen
        seen |= ids
        generation = []
        for each in store.runs.get_many(sorted(ids)):
            yield each
            generation.append(each)


def _related_to(store: Store, run: RunRecord) -> list[str]:
    children = (step.child for step in store.steps.read(run.journal_id))
    return list(filter(None, [run.parent, run.continued_as, *children]))


def _refusal(verb: str, run: RunRecord, reason: str) -> CruxError:
    message = f"This key can't {verb} run {run.id}: the app started it, and {reason}. Use a key that isn't confined."
    return CruxError(message, code="forbidden")
