"""A run, told so that someone on call can see where it is and why."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from ._tables import run_status, table
from ._text import brief, cause_in_words, facts, heading, moment, say
from ._undoing import left_behind, what_a_cancel_does

if TYPE_CHECKING:
    from crux_cloud.operations import EventSource, FailureReport, OpenBundle, RunDetails, StepDetails, WaitDetails


_EVENTS_NAMED = 3
_BLOCKED_UNTIL = {
    "limit": "its turn under limit {}",
    "key": "the earlier runs of {}",
    "pause": "{} to be resumed",
    "batch": "its batch to close",
    "debounce": "its events to stop coming",
}


def show_run(run: RunDetails) -> None:
    say(f"Run {run['id']} of {run['workflow']}: {run_status(run)}", bold=True)
    _show_facts(run)
    if run["steps"]:
        say()
        table(["STARTED", "STEP", "KIND", "STATUS", "ATTEMPTS", "RESULT"], map(_step_row, run["steps"]))
    _show_pin_and_repairs(run)
    _show_why_it_waits(run)
    _show_failures(run)
    _show_failed_items(run)
    _show_remedies(run)


def _show_facts(run: RunDetails) -> None:
    has_output = run["status"] == "completed" and not run["continued_as"]
    facts(
        {
            "Created": moment(run["created_at"]),
            "Starts": moment(run["starts_at"]),
            "Finished": moment(run["finished_at"]),
            "Cause": cause_in_words(run["cause"]),
            "Tags": " ".join(f"{name}={value}" for name, value in run["tags"].items()) or None,
            "Priority": _priority(run["priority"]),
            "Parent": run["parent_id"],
            "Retries": run["retries"] or None,
            "Input": _collected(run["collecting"]) if run["collecting"] else brief(run["input"]),
            "Events": _events_of(run),
            "Progress": None if run["progress"] is None else brief(run["progress"]),
            "Output": brief(run["output"]) if has_output else None,
            "Continued": f"as run {run['continued_as']}" if run["continued_as"] else None,
        }
    )


def _priority(seconds: float | None) -> str | None:
    if not seconds:
        return None
    return f"as if it had come {timedelta(seconds=abs(seconds))} {'earlier' if seconds > 0 else 'later'}"


def _show_pin_and_repairs(run: RunDetails) -> None:
    if pin := run["pin"]:
        since = moment(pin["since"])
        heading(f"Pinned to build {pin['build']} since {since}. The deployed code doesn't fit: {pin['reason']}.")
    for repair in run["repairs"]:
        what = "was taken back" if repair["is_done"] else "is to be taken back"
        undone = ", with its later steps undone" if repair["undo"] else ""
        job = f", by job {repair['job']}" if repair["job"] else ""
        heading(f"At {moment(repair['at'])} the {repair['was']} run {what} to step {repair['from_step']}{undone}{job}.")


def _show_why_it_waits(run: RunDetails) -> None:
    if run["stopping"]:
        heading("It is stopping, and ends once its steps and children have stopped and its undos are over.")
    maps = {(step["branch"], step["name"]) for step in run["steps"] if step["kind"] == "map"}
    for wait in run["waiting_on"]:
        who = f"Step {_name(wait['branch'], wait['step'])}" if wait["step"] else "The run"
        is_map = wait["kind"] == "child" and (wait["branch"], wait["step"]) in maps  # Its source is the library's run.
        heading(f"{who} waits for {'the children of its map' if is_map else _what_is_waited_for(wait)}")
        say(f"  Since {moment(wait['since'])}, until {moment(wait['deadline']) or 'it comes'}")
        for line in _missed_events(wait):
            say(f"  {line}")
    for source in run["cancel_on"]:
        heading(f"It is cancelled by {_event(source)}")
    if stall := run["stall"]:
        heading(f"Stalled since {moment(stall['since'])} (tries: {stall['tries']}): {stall['reason']}")
    elif run["needs_worker_since"] and run["status"] != "running":
        heading(f"Due for a worker since {moment(run['needs_worker_since'])}. If that is long ago, run `crux doctor`.")


def _show_failures(run: RunDetails) -> None:
    if run["error"]:
        _show_failure(run["error"])
    if child := run["child_at_fault"]:
        heading(f"The failure began in run {child['id']} of {child['workflow']}.")
        _show_failure(child["error"])
    for step in run["steps"]:
        is_being_retried = not (run["error"] or step["finished_at"])
        if step["status"] == "uncertain":
            heading(f"Step {_name(step['branch'], step['name'])} may have taken effect, and no undo covers it.")
        elif step["error"] and (step["kind"] == "undo" or is_being_retried):
            _show_failure(step["error"])
    for line in left_behind({**run["undo"], "uncertain": []}):  # The uncertain steps were shown above.
        heading(line)


def _show_failed_items(run: RunDetails) -> None:
    for step in run["steps"]:
        if not (progress := step["map"]) or not (shown := progress["failures"]):
            continue
        heading(f"Items of step {_name(step['branch'], step['name'])} that have failed: {progress['failed']:,}")
        rows = ([str(each["item"]), each["id"], each["status"], each["reason"]] for each in shown)
        table(["ITEM", "RUN", "STATUS", "REASON"], rows)
        if progress["failed"] > len(shown):
            say(f"For the rest: crux runs list --workflow {shlex.quote(shown[0]['workflow'])} --status failed")


def _show_remedies(run: RunDetails) -> None:
    if why := run["no_retry_because"]:
        heading(f"It can't be retried: {why}.")
    elif run["status"] == "failed":
        heading(f"Once the cause is mended: crux runs retry {run['id']}")
    if on_cancel := run["on_cancel"]:
        effects = what_a_cancel_does(on_cancel["undos"], on_cancel["children"])
        heading(f"{effects} To give the run up: crux runs cancel {run['id']}")


def _collected(bundle: OpenBundle) -> str:
    closes = f" It closes at {moment(bundle['closes_at'])}." if bundle["closes_at"] else ""
    return f"None yet. Events in its {bundle['kind']} so far: {bundle['events']:,}.{closes}"


def _events_of(run: RunDetails) -> str | None:
    ids = [event["id"] for event in run["events"][-_EVENTS_NAMED:]]
    if not ids:
        return None
    earlier = run["event_count"] - len(ids)
    return " ".join(ids) + (f" and {earlier:,} earlier" if earlier else "")


def _name(branch: str, step: str) -> str:
    return f"{branch}.{step}" if branch else step


def _step_row(step: StepDetails) -> list[object]:
    name = _name(step["branch"], step["name"])
    return [moment(step["started_at"]), name, step["kind"], step["status"], step["attempts"] or None, _result(step)]


def _result(step: StepDetails) -> str:
    if progress := step["map"]:
        return "{done:,} done, {failed:,} failed, {running:,} running of {total:,}".format_map(progress)
    if child := step["child"]:
        return f"run {child['id']} ({child['workflow']}, {child['status']})"
    if step["status"] != "completed":
        return step["error"]["message"][:200] if step["error"] else ""
    if step["kind"] in ("question", "undo"):
        return ""
    if step["kind"] == "race":
        return f"won by {step['result']}"
    return "timed out" if step["timed_out"] else brief(step["result"], 120)


def _what_is_waited_for(wait: WaitDetails) -> str:
    if wait["kind"] in _BLOCKED_UNTIL:
        key = f", under the key {brief(wait['match']['key'])}" if wait["match"] else ""
        return _BLOCKED_UNTIL[wait["kind"]].format(wait["source"]) + key
    if wait["kind"] == "answer":
        return f"an answer to question {wait['source']}"
    if wait["kind"] == "event":
        return _event(wait)
    if wait["kind"] == "timer":
        return "its timer"
    if wait["kind"] == "retry":
        return "its next attempt"
    return f"run {wait['source']}"


def _event(source: EventSource | WaitDetails) -> str:
    matching = f" matching {brief(source['match'], 500)}" if source["match"] else ""
    return f"{source['source']}{matching}"


def _missed_events(wait: WaitDetails) -> Iterator[str]:
    if "recent_events" not in wait:  # Only a run's first waits for events are examined.
        return
    if not wait["recent_events"]:
        yield f"There is no event named {wait['source']}."
        if wait["similar_names"]:
            yield f"Similar names in use: {', '.join(wait['similar_names'])}"
        return
    yield "Recent events of that name, the closest first:"
    for event in wait["recent_events"]:
        yield f"  {event['id']}  {moment(event['emitted_at'])}"
        reasons = [mismatch["reason"] for mismatch in event["fields"]] or [event["reason"]]
        yield from (f"    {reason}" for reason in reasons)


def _show_failure(error: FailureReport) -> None:
    heading(f"{error['code']}: {error['message']}")
    for line in error["traceback"].splitlines():
        say(f"  {line}")
