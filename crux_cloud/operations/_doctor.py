"""Is the stack in good health?"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from crux_cloud._background import OVERDUE
from crux_cloud._codec import Paths
from crux_cloud._errors import ConfigError, CruxError, StoreError, quote
from crux_cloud._events import MAX_SHAPES, register_shape
from crux_cloud._release import STACK_VERSION, library_version
from crux_cloud._store import WATCHDOG, Shape, StepRecord, Store
from crux_cloud._util import MINUTE, check_name, in_parallel, now_millis
from crux_cloud.operations import _dead_letters

from ._concurrency import PERMISSIONS, compare_with_quota
from ._runs import when
from ._target import Json, Target

MAX_SHARDS = 32
_RUNS_EXAMINED = 10_000
_NAMES_SHOWN = 1000
_TO_READ = "dynamodb:GetItem, BatchGetItem and Query on the table and its indexes"
_TO_COUNT_DEAD_LETTERS = "sqs:GetQueueAttributes on the dead-letter queues, and s3:ListBucket on the failure bucket"

Finding = tuple[str, bool, str]
"""A check's name, whether all is well, and what it found."""


class _Part(NamedTuple):
    """Checks that are made from the same requests, so that an error costs only these."""

    names: tuple[str, ...]
    check: Callable[[], Iterable[Finding]]
    permissions: str = _TO_READ


def examine(target: Target, store: Store) -> Json:
    """Make every check that can be made. One that can't has an `ok` of None.

    The report's `ok` is then None too, unless only a permission is lacking that an operator needn't have.
    """
    shapes: list[Json] = []
    checks, is_complete = [_as_json(*template_check(target))], True
    for part in _parts(target, store, shapes):
        try:
            checks += [_as_json(*finding) for finding in part.check()]
        except CruxError as error:
            is_refusal = error.code == StoreError.code and not error.transient
            remedy = f" It needs {part.permissions}." if is_refusal else ""
            checks += [_as_json(name, None, f"Not checked.{remedy} {error}") for name in part.names]
            is_complete &= is_refusal and part.permissions != _TO_READ
    has_failed = any(check["ok"] is False for check in checks)
    ok = False if has_failed else (is_complete or None)
    return {"ok": ok, "checks": checks, "shapes": shapes, "max_shapes": MAX_SHAPES}


def _as_json(name: str, ok: bool | None, detail: str) -> Json:
    return {"name": name, "ok": ok, "detail": detail}


def _parts(target: Target, store: Store, shapes: list[Json]) -> Iterator[_Part]:
    """The last one fills `shapes`, and has something to say only if it can't."""

    def list_shapes() -> list[Finding]:
        shapes.extend(_shapes(store))
        return []

    yield _Part(("functions",), lambda: [functions_check(target)])
    yield _Part(("format", "sweeper", "overdue", "stalled"), lambda: _checks_of_runs(store))
    if target.outputs.get("StackVersion") == STACK_VERSION:  # Another template may lack the outputs for these.
        if target.skip is None:  # A local stack has no quota.
            yield _Part(("concurrency",), lambda: [("concurrency", *compare_with_quota(target))], PERMISSIONS)
        yield _Part(("dead letters",), lambda: [_dead_letters_check(target)], _TO_COUNT_DEAD_LETTERS)
    yield _Part(("shapes",), list_shapes)


def template_check(target: Target) -> Finding:
    template = target.outputs.get("StackVersion", "none")
    fits = template == STACK_VERSION
    remedy = "" if fits else f", and this library needs {STACK_VERSION}. Run `crux upgrade`, and deploy"
    return "template", fits, f"The stack's template is version {template}{remedy}."


def functions_check(target: Target) -> Finding:
    manifest = target.manifest()
    if manifest is None:
        return "functions", False, "The sweeper has never run. After a deploy, wait a minute; then see its log."
    same = manifest["library"] == library_version()
    remedy = "" if same else f", and this is {library_version()}. Use the same version for both"
    return "functions", same, f"The functions run crux-cloud {manifest['library']}{remedy}."


def _checks_of_runs(store: Store) -> Iterator[Finding]:
    now = now_millis()
    due = islice(store.indexes.due_runs(now + 6 * 60 * MINUTE), _RUNS_EXAMINED)
    found, unreadable = store.runs.get_readable(due)
    yield _about(
        "format",
        unreadable,
        "Every due run can be read.",
        "are of a newer format, or damaged, and stand still. Deploy the newer crux-cloud again",
    )
    runs = [run for run in found if run.due_at is not None]
    # A timer's entry stays for as long as its message waits for a worker, until the sweeper comes by again.
    unswept = [
        run for run in runs if (run.due_at or now) < now - (2 * WATCHDOG if run.is_due_for_its_timer else 5 * MINUTE)
    ]
    yield _about(
        "sweeper", [run.id for run in unswept], "The sweeper is up to date.", "should have been swept. See its log"
    )
    late = [run.id for run in runs if (run.needs_worker_since(now) or now) < now - OVERDUE]
    yield _about(
        "overdue", late, "No run is overdue.", "should have moved by now. See the relay's and the worker's logs"
    )
    stalled = [run for run in runs if run.stalls]
    why = stalled[0].stall_reason if stalled else ""
    yield _about(
        "stalled", [run.id for run in stalled], "No run is stalled.", f"keep being tried without progress ({why})"
    )


def _dead_letters_check(target: Target) -> Finding:
    letters = {kind: count for kind, count in _dead_letters.counts(target).items() if count}
    listed = ", ".join(f"{count} of {kind}" for kind, count in letters.items())
    detail = f"There are {listed}. See `crux dead-letters list`." if letters else "There are none."
    return "dead letters", not letters, detail


def _about(name: str, run_ids: list[str], well: str, unwell: str) -> Finding:
    return (name, False, f"{len(run_ids):,} runs, such as {run_ids[0]}, {unwell}.") if run_ids else (name, True, well)


def _shapes(store: Store) -> list[Json]:
    names = list(islice(store.catalog.names("events"), _NAMES_SHOWN))
    return [
        {
            "name": shapes.name,
            "id": shape.id if shape.paths else "log",
            "fields": _fields(shape),
            "shards": shape.shards,
            "since": when(shape.registered_at),
        }
        for shapes in in_parallel(store.channels.shapes, names)
        for shape in shapes.all
    ]


def _fields(shape: Shape) -> list[str]:
    return [".".join(filter(None, path)) for path in shape.paths]


def retire_shape(store: Store, name: str, shape_id: str) -> None:
    shape = _find(store, name, shape_id)
    if not shape.paths:
        raise ConfigError("The log can't be retired.")
    if user := next(_waits_on(store, name, shape.paths), None):
        raise ConfigError(f"Run {user.run} still waits on that shape, so it stays.", code="shape_in_use")
    _replace(store, name, shape, None)
    for wait in _waits_on(store, name, shape.paths):  # Armed meanwhile. Its next scan registers the shape again.
        store.commit_if(store.runs.wake(wait.run, [wait.position]))


def set_shards(store: Store, name: str, shape_id: str, shards: int) -> None:
    shape = _find(store, name, shape_id)
    if type(shards) is not int or not shape.shards <= shards <= MAX_SHARDS:
        raise ConfigError(f"The count of shards can only grow: give {shape.shards} to {MAX_SHARDS}.")
    _replace(store, name, shape, shards)


def _find(store: Store, name: str, shape_id: str) -> Shape:
    check_name(name, "Event name", reserved=True)
    if shape_id == "log":
        return register_shape(store, name, ())[1]
    for shape in store.channels.shapes(name).all:
        if shape.id == shape_id:
            return shape
    raise ConfigError(f"{quote(name)} has no shape {quote(shape_id)}. `crux doctor` lists them.", code="not_found")


def _replace(store: Store, name: str, shape: Shape, shards: int | None) -> None:
    budget = store.budget()
    while True:
        shapes = store.channels.shapes(name)
        others = [known for known in shapes.all if known.id != shape.id]
        grown = [
            replace(known, shards=max(known.shards, shards)) for known in shapes.all if shards and known.id == shape.id
        ]
        if store.channels.replace_shapes(shapes, [*others, *grown]):
            return
        budget.wait("the shapes kept changing")


def _waits_on(store: Store, name: str, paths: Paths) -> Iterator[StepRecord]:
    for run in store.runs.get_many(store.indexes.due_runs()):
        if run.live and (run.open_from or run.status != "waiting" or run.stalls):
            for record in store.steps.read(run.id, run.open_from or ""):
                if not record.finished and (name, paths) in [
                    (each, match.paths) for each, match in record.read_sources()
                ]:
                    yield record
