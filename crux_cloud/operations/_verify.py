"""Proving that a deployed stack works, by taking the library's own probe through it and watching the table."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from crux_cloud._background import has_swept_lately
from crux_cloud._builtins import PROBE_BYTES, PROBE_SECONDS, PROBE_STAGES, probe_event
from crux_cloud._client import signing_client
from crux_cloud._errors import CruxError, StoreError
from crux_cloud._events import Span
from crux_cloud._http import create_key
from crux_cloud._services import Queue, disabled_sources
from crux_cloud._store import (
    QueueKind,
    RunRecord,
    StepRecord,
    WaitQueue,
    contend,
    forget,
    has_a_date_header,
    remove_events,
    remove_run,
)
from crux_cloud._types import Failure
from crux_cloud._util import END_OF_TIME, SECOND, VERIFY, current_clock, in_parallel, new_token, now_millis, time_of
from crux_cloud._workflows import Journal, cancel_run, finish_closing, read_failure

from ._concurrency import check_concurrency
from ._doctor import functions_check, template_check
from ._target import Target

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.1
_SKEW_THAT_MATTERS = 5 * SECOND
_REPEATS = 6


class Check(NamedTuple):
    name: str
    ok: bool | None
    """None if it couldn't be tried."""
    detail: str
    millis: int | None = None


class _FailedError(Exception):
    """Its text names the remedy."""


class _NotTriedError(Exception):
    """Its text says why."""


def verify(target: Target, url: str | None, seconds: float) -> Generator[Check, None, None]:
    """Each check as it is made. `seconds` is how long to wait for any one hop."""
    verification = _Verification(target, url, seconds)
    try:
        yield from verification.checks()
    finally:
        removed = verification.remove_what_it_made()
    yield removed


class _Verification:
    def __init__(self, target: Target, url: str | None, seconds: float) -> None:
        self._target = target
        self._runtime = target.runtime()
        self._store = self._runtime.store
        self._url = url or target.output("ApiUrl")
        self._client = signing_client(self._url)
        self._seconds = seconds
        self._token = new_token()[:12]
        self._key_id: str | None = None
        self._run_id = ""

    def checks(self) -> Iterator[Check]:
        yield Check(*template_check(self._target))
        yield _checked("sweeper", self._sweeper)
        yield _checked("functions", self._functions)
        yield _checked("quota", self._quota)
        yield _checked("conflicts", self._conflicts)
        hops = {
            "https": self._https,
            "relay": self._relay,
            "worker": self._worker,
            "clock": self._clock,
            "signing": self._signing,
            "wait": self._wait,
            "large value": self._large_value,
            "timer": self._timer,
            "child": self._child,
            "limit": self._limit,
            "subscriber": self._subscriber,
            "ingest": self._ingest,
        }
        for name, hop in hops.items():
            yield (check := _checked(name, hop))
            if check.ok is False and name not in ("clock", "limit"):  # Each of the others needs the one before.
                return

    def _sweeper(self) -> tuple[str, int | None]:
        why_not = f"It didn't run in {self._seconds:g} s, and is due each minute. See its schedule and its log."
        self._until(lambda: has_swept_lately(self._store), lambda: why_not)
        return "Its schedule has fired lately.", None

    def _functions(self) -> tuple[str, int | None]:
        """The stack learns their version at the end of the first sweep after a deploy."""

        def detail() -> str:
            return functions_check(self._target)[2]

        self._until(lambda: functions_check(self._target)[1], detail)
        return detail(), None

    def _quota(self) -> tuple[str, int | None]:
        ok, detail = check_concurrency(self._target)
        if not ok:
            raise _NotTriedError(detail) if ok is None else _FailedError(detail)
        return detail, None

    def _conflicts(self) -> tuple[str, int | None]:
        conflicts, is_right = contend(self._store, self._token)
        if not is_right:
            raise _FailedError("Transactions on one item lost or repeated a write. Please report this.")
        if not conflicts:
            raise _NotTriedError("Transactions on one item each counted once, but none of them met a conflict.")
        return f"Transactions on one item each counted once, through {conflicts} conflicts.", None

    def _https(self) -> tuple[str, int | None]:
        try:
            self._client.runs.get(new_token())
        except CruxError as error:
            if error.code != "unauthorized":
                raise
            self._key_id, key = create_key(self._store, "crux verify", [f"{VERIFY}.**"])
            self._client = signing_client(self._url, key)
        emit = partial(self._client.emit, self._name("started"), {"token": self._token}, idempotency_key=self._token)
        began = now_millis()
        receipt = emit()
        took = now_millis() - began
        if not receipt.run_ids:
            raise _FailedError("The event started no run. Deploy this version of crux-cloud.")
        self._run_id = receipt.run_ids[0]
        if {each.id for each in in_parallel(lambda _: emit(), range(_REPEATS))} != {receipt.id}:
            raise _FailedError("A repeated idempotency key stored a second event. Please report this.")
        return f"An event was stored once, with {'an API key' if self._key_id else 'your IAM identity'}.", took

    def _relay(self) -> tuple[str, int | None]:
        self._until(lambda: not self._run().is_fresh or not self._run().live, self._why_no_worker_came)
        first = self._step("clock", "The worker took the run and recorded no step. See its log, and WorkerRole.")
        return "The stream and the queue brought its run to a worker.", first.started_at - time_of(self._run_id)

    def _why_no_worker_came(self) -> str:
        for name, source in (("Relay", "the table's stream"), ("Worker", "the run queue")):
            with contextlib.suppress(StoreError):  # It needs a permission of its own.
                if states := disabled_sources(self._target.output(f"{name}FunctionName")):
                    return f"The {name.lower()}'s mapping to {source} is {states[0]}. Enable it, or deploy again."
        return (
            "No worker took the run. See the relay's log, and then the worker's. "
            "A new stack can take a few minutes to start reading its stream."
        )

    def _worker(self) -> tuple[str, int | None]:
        for name in ("index", "bucket"):
            self._step(name, "Restore WorkerRole with `crux upgrade`.")
        self._until(
            lambda: self._run().status == "waiting", lambda: "The run never began to wait. See the worker's log."
        )
        return "Its role may write the table, and read the index and the bucket.", None

    def _clock(self) -> tuple[str, int | None]:
        if not has_a_date_header(self._store):
            raise _FailedError(
                "DynamoDB's answers have no Date header, so no wrong clock is corrected. Is there a proxy?"
            )
        workers, own = json.loads(self._step("clock").result or "0"), current_clock().local() - now_millis()
        if abs(workers) > _SKEW_THAT_MATTERS:
            raise _FailedError(f"The worker's clock is {workers / 1000:+.0f} s from DynamoDB's. Please report this.")
        corrected = f" This machine's is {own / 1000:+.0f} s off, which is corrected." if own else ""
        return f"The worker's clock agrees with DynamoDB's.{corrected}", None

    def _signing(self) -> tuple[str, int | None]:
        began = now_millis()
        try:
            receipt = self._client.emit(self._name("signed"), {"token": self._token, "text": "x" * PROBE_BYTES})
        except CruxError as error:
            if error.code != "forbidden":
                raise
            remedy = "Use only ASCII letters, digits, dots and hyphens in names and ids, and please report this."
            raise _FailedError(f"The gateway refused the signature of a path that is encoded. {remedy}") from error
        if receipt.name != self._name("signed"):
            raise _FailedError(f"The gateway made the name {receipt.name!r} of an encoded one. Use names in ASCII.")
        if self._key_id:
            raise _NotTriedError(
                "A path with encoded characters passed, but a stack with API keys checks no signature."
            )
        return "A path with encoded characters was signed.", now_millis() - began

    def _wait(self) -> tuple[str, int | None]:
        wait, following = self._step("signed"), self._step("large", "Check that WorkerRole may use the bucket.")
        return "The event woke the run that matched it.", following.started_at - time_of(wait.event or "")

    def _large_value(self) -> tuple[str, int | None]:
        step = self._step("large")
        if json.loads(self._store.values.read(step.result or "null")) != "X" * PROBE_BYTES:
            raise _FailedError("A large value came back from S3 changed. Please report this.")
        return "100 KB went through S3 both ways.", (step.finished_at or 0) - step.started_at

    def _timer(self) -> tuple[str, int | None]:
        step = self._step("timer", "Its delayed message never came. See the relay's log.")
        return f"A timer of {PROBE_SECONDS} s fired this late.", (step.finished_at or 0) - (step.wake_at or 0)

    def _child(self) -> tuple[str, int | None]:
        group, last_end = self._step("children", "See the worker's log."), max(end for _, end in self._turns())
        return "Two children ran, and woke their parent.", (group.finished_at or 0) - last_end

    def _limit(self) -> tuple[str, int | None]:
        (_, first_ended), (second_began, _) = sorted(self._turns())
        if second_began < first_ended - SECOND // 2:  # Their workers' clocks may differ a little.
            raise _FailedError("Two runs had a limit's only slot at once. Please report this.")
        return "They took turns, and the slot was handed on.", max(second_began - first_ended, 0)

    def _turns(self) -> list[tuple[int, int]]:
        return [tuple(json.loads(step.result or "")) for step in self._store.steps.read(self._run_id) if step.child]

    def _subscriber(self) -> tuple[str, int | None]:
        asked, heard = self._step("ask"), self._step("heard", "See the subscribers' log, and SubscribersRole.")
        return "A subscriber got an event, and emitted one.", time_of(heard.event or "") - asked.started_at

    def _ingest(self) -> tuple[str, int | None]:
        began, message = now_millis(), {"name": self._name("ingested"), "payload": {"token": self._token}}
        Queue(self._target.output("IngestQueueUrl")).send([message])
        wait = self._step("ingested", "See ingest's log, and IngestRole.")
        self._until(lambda: not self._run().live, lambda: "The run never ended. See the worker's log.")
        return "A message in the ingest queue became an event.", time_of(wait.event or "") - began

    def _name(self, stage: str) -> str:
        return probe_event(self._token, stage)

    def _run(self) -> RunRecord:
        return self._store.runs.require(self._run_id)

    def _step(self, name: str, remedy: str = "See the relay's and the worker's logs.") -> StepRecord:
        """Once it has completed."""

        def look() -> StepRecord | None:
            run = self._run()
            step = next((each for each in self._store.steps.read(run.id) if each.name == name and each.finished), None)
            error = step.error if step else run.error
            if error or (step is None and run.stalls > 1):
                raise _FailedError(f"{read_failure(error).message if error else run.stall_reason} {remedy}")
            return step

        return self._until(look, lambda: f"Nothing came of it in {self._seconds:g} s. {remedy}")

    def _until(self, look: Callable[[], T | None], why_not: Callable[[], str]) -> T:
        give_up = time.monotonic() + self._seconds
        while not (found := look()):
            if time.monotonic() > give_up:
                raise _FailedError(why_not())
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        return found

    def remove_what_it_made(self) -> Check:
        return _checked("clean-up", self._remove)

    def _remove(self) -> tuple[str, int | None]:
        store, names = self._store, [self._name(stage) for stage in PROBE_STAGES]
        if key := self._key_id and store.api_keys.get(self._key_id):
            store.api_keys.remove(key)
        started = store.events.get_many(Span().ids(store, self._name("started")))  # Its answer may have been lost.
        roots = [id_ for event in started for id_ in store.events.read_receipt(event.receipt).run_ids]
        for run in [run for root in roots for run in self._stopped(root)]:  # Stopping one reads its children.
            remove_run(store, run)
        for name in names:
            remove_events(store, store.channels.shapes(name), list(Span().ids(store, name)), END_OF_TIME)
        forget(store, names, WaitQueue.of(QueueKind.SLOTS, VERIFY, self._token))
        return "Its runs, its events and any API key are removed.", None

    def _stopped(self, run_id: str) -> list[RunRecord]:
        """The run and its children, once they have ended."""
        store, bus = self._store, self._runtime.bus

        def once_ended() -> RunRecord | None:
            run = store.runs.require(run_id)
            return None if run.live else run

        cancel_run(bus, store.runs.require(run_id), Failure("cancelled", "The verification is over."))
        children = filter(None, (step.child for step in Journal.read(store, run_id).records.values()))
        stopped = [run for child in children for run in self._stopped(child)]
        run = self._until(once_ended, lambda: f"Run {run_id} hasn't stopped, and is left. It ends within an hour.")
        finish_closing(bus, run, self._runtime.workflows.give_back)
        return [*stopped, run]


def _checked(name: str, check: Callable[[], tuple[str, int | None]]) -> Check:
    try:
        detail, millis = check()
    except (_FailedError, CruxError) as error:
        return Check(name, False, str(error))
    except _NotTriedError as why:
        return Check(name, None, str(why))
    return Check(name, True, detail, None if millis is None else max(millis, 0))
