"""A run, told so that someone on call can see where it is and why."""

from collections.abc import Iterator

from ._connection import Json
from ._output import brief, cause, facts, heading, moment, run_status, say, table
from ._undoing import left_behind, what_a_cancel_does

_EVENTS_NAMED = 3
_HELD_BY = {
    "limit": "its turn under limit {}",
    "key": "the earlier runs of {}",
    "pause": "{} to be resumed",
    "batch": "its batch to close",
    "debounce": "its events to stop coming",
}


def show_run(run: Json) -> None:
    say(f"Run {run['id']} of {run['workflow']}: {run_status(run)}", bold=True)
    facts(
        {
            "Created": moment(run["created_at"]),
            "Starts": moment(run["starts_at"]),
            "Finished": moment(run["finished_at"]),
            "Cause": cause(run["cause"]),
            "Tags": " ".join(f"{name}={value}" for name, value in run["tags"].items()) or None,
            "Parent": run["parent_id"],
            "Retries": run["retries"] or None,
            "Input": _collected(run["collecting"]) if run["collecting"] else brief(run["input"]),
            "Events": _events_of(run),
            "Progress": None if run["progress"] is None else brief(run["progress"]),
            "Output": brief(run["output"]) if run["status"] == "completed" and not run["continued_as"] else None,
            "Continued": run["continued_as"] and f"as run {run['continued_as']}",
        }
    )
    if run["steps"]:
        say()
        table(["STARTED", "STEP", "KIND", "STATUS", "ATTEMPTS", "RESULT"], map(_step, run["steps"]))
    if run["stopping"]:
        heading("It is stopping, and ends once its steps and children have stopped and its undos are over.")
    for wait in run["waiting_on"]:
        who = f"Step {_name(wait['branch'], wait['step'])}" if wait["step"] else "The run"
        heading(f"{who} waits for {_awaited(wait)}")
        say(f"  Since {moment(wait['since'])}, until {moment(wait['deadline']) or 'it comes'}")
        for line in _diagnosis(wait):
            say(f"  {line}")
    for source in run["cancel_on"]:
        heading(f"It is cancelled by {_event(source)}")
    if stall := run["stall"]:
        heading(f"Stalled since {moment(stall['since'])} (tries: {stall['tries']}): {stall['reason']}")
    elif run["needs_worker_since"] and run["status"] != "running":
        heading(f"Due for a worker since {moment(run['needs_worker_since'])}. If that is long ago, run `crux doctor`.")
    if error := run["error"]:
        _failure(error)
    if child := run["child_at_fault"]:
        heading(f"The failure began in run {child['id']} of {child['workflow']}.")
        _failure(child["error"])
    for step in run["steps"]:
        if step["status"] == "uncertain":
            heading(f"Step {_name(step['branch'], step['name'])} may have taken effect, and no undo covers it.")
        elif step["error"] and (step["kind"] == "undo" or not (error or step["finished_at"])):
            _failure(step["error"])
    for line in left_behind(run["undo"] | {"uncertain": []}):  # Those have been told with their branches.
        heading(line)
    if why := run["no_retry_because"]:
        heading(f"It can't be retried: {why}.")
    elif run["status"] == "failed":
        heading(f"Once the cause is mended: crux runs retry {run['id']}")
    if plan := run["on_cancel"]:
        effects = what_a_cancel_does(plan["undos"], plan["children"])
        heading(f"{effects} To give the run up: crux runs cancel {run['id']}")


def _collected(bundle: Json) -> str:
    closes = f" It closes at {moment(bundle['closes_at'])}." if bundle["closes_at"] else ""
    return f"None yet. Events in its {bundle['kind']} so far: {bundle['events']:,}.{closes}"


def _events_of(run: Json) -> str | None:
    ids = [event["id"] for event in run["events"][-_EVENTS_NAMED:]]
    earlier = run["event_count"] - len(ids)
    return " ".join(ids) + (f" and {earlier:,} earlier" if earlier else "") if ids else None


def _name(branch: str, step: str) -> str:
    return f"{branch}.{step}" if branch else step


def _step(step: Json) -> list[object]:
    if child := step["child"]:
        result = f"run {child['id']} ({child['workflow']}, {child['status']})"
    elif step["error"] and step["status"] != "completed":
        result = step["error"]["message"][:200]
    else:
        result = _result(step) if step["status"] == "completed" else ""
    name = _name(step["branch"], step["name"])
    return [moment(step["started_at"]), name, step["kind"], step["status"], step["attempts"] or None, result]


def _result(step: Json) -> str:
    if step["kind"] in ("question", "undo"):
        return ""
    if step["kind"] == "race":
        return f"won by {step['result']}"
    return "timed out" if step["timed_out"] else brief(step["result"], 120)


def _awaited(wait: Json) -> str:
    if wait["kind"] in _HELD_BY:
        key = f", under the key {brief(wait['match']['key'])}" if wait["match"] else ""
        return _HELD_BY[wait["kind"]].format(wait["source"]) + key
    if wait["kind"] == "answer":
        return f"an answer to question {wait['source']}"
    if wait["kind"] == "event":
        return _event(wait)
    return {"timer": "its timer", "retry": "its next attempt"}.get(wait["kind"], f"run {wait['source']}")


def _event(source: Json) -> str:
    matching = f" matching {brief(source['match'], 500)}" if source["match"] else ""
    return f"{source['source']}{matching}"


def _diagnosis(wait: Json) -> Iterator[str]:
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
        yield from (f"    {miss['reason']}" for miss in event["fields"] or [event])


def _failure(error: Json) -> None:
    heading(f"{error['code']}: {error['message']}")
    for line in error["traceback"].splitlines():
        say(f"  {line}")
