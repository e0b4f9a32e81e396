"""The commands that start, show, cancel and retry runs."""

import json
import re
from itertools import count

import pytest

from crux_cloud import StoreError, current_attempt
from crux_cloud.operations import Operator
from tests.support import Crash, kill_worker


def test_a_run_stuck_on_a_mistyped_match_is_diagnosed_and_mended(app, cloud, crux):
    @app.workflow("ship", on="order.placed", key=lambda event: f"order-{event.payload}")
    def ship(step, event):
        step.wait_for_event("paid", "order.paid", match={"order": "7", "currency": "EUR"}, timeout="1d")

    (run_id,) = crux("emit", "order.placed", "7", "--json")["run_ids"]
    cloud.drain()
    assert "no event named order.paid" in crux("runs", "show", run_id)
    near = crux("emit", "order.paid", "--json", input='{"order": 7, "curency": "EUR"}')

    shown = crux("runs", "show", "order-7")
    assert near["id"] in shown
    assert ' order is 7, not "7" (another type)\n' in shown
    assert " currency is missing (it has 'curency')\n" in shown

    paid = crux("emit", "order.paid", '{"order": "7", "currency": "EUR"}', "--json")
    cloud.drain()
    assert run_id in crux("runs", "list", "--status", "completed")
    assert run_id in crux("events", "show", paid["id"])


def test_failed_runs_are_retried_in_bulk_and_refusals_are_reported(app, cloud, crux):
    broken = [True]

    @app.workflow("charge", retries=0)
    def charge(step, tidy):
        try:
            return step.run("card", lambda: 1 / 0 if broken else "paid")
        except Exception:
            if tidy:
                step.run("undo", int)
            raise

    first, tidied, last = (charge.trigger(tidy) for tidy in (False, True, False))
    cloud.drain()
    assert "ZeroDivisionError" in crux("runs", "show", first.id)
    broken.clear()

    result = crux("runs", "retry", "--workflow", "charge", "--json", exits=1)
    cloud.drain()
    assert result["retried"] == [first.id, last.id]
    assert [(each["id"], each["code"]) for each in result["refused"]] == [(tidied.id, "not_retryable")]
    assert crux("runs", "show", first.id, "--json")["output"] == "paid"
    assert "There are: charge" in crux("runs", "retry", "--workflow", "chrage", exits=3)


def test_runs_are_paged_and_cancelled(cloud, collect, crux):
    old, new = collect.trigger(1), collect.trigger(2)
    assert f"--before {new.id}" in crux("runs", "list", "--limit", "1")
    assert [run["id"] for run in crux("runs", "list", "--before", new.id, "--json")["runs"]] == [old.id]
    assert f"Cancelled {old.id}" in crux("runs", "cancel", "unknown", old.id, exits=3)
    cloud.drain()
    assert "already ended" in crux("runs", "cancel", old.id, exits=1)


def test_questions_races_and_progress_are_shown_without_the_token(app, cloud, crux):
    tokens = []

    @app.workflow("approve")
    def approve(step, again):
        step.race("first", {"soon": lambda step: step.sleep("a", "1m"), "late": lambda step: step.sleep("b", "1d")})
        step.progress({"asked": 1})
        question = step.question("ok")
        tokens.append(question.token)
        step.wait_for_answer("early", question, timeout="1m")
        step.wait_for_answer("reply", question)
        step.continue_as_new()

    run = approve.trigger()
    cloud.advance("1h")
    shown = crux("runs", "show", run.id)
    for line in (
        r"first +race +completed +won by soon",
        r"first\[late\]\.b +sleep +cancelled",
        r"ok +question +completed\n",
        r"early +wait_for_answer +completed +timed out",
        "Step reply waits for an answer to question ok",
        'Progress  {"asked":1}',
    ):
        assert re.search(line, shown), shown
    assert tokens[0].partition("-")[2] not in shown + json.dumps(crux("runs", "show", run.id, "--json"))

    app.answer(tokens[0], None)
    cloud.drain()
    shown = crux("runs", "show", run.id)
    assert re.search(r"reply +wait_for_answer +completed +null", shown)
    assert f"Continued as run {app.runs.get(run.id).continued_as}" in shown


def test_a_run_shows_that_it_is_stopping_and_what_was_not_undone(app, cloud, crux):
    @app.workflow("order")
    def order(step, _):
        step.run("reserve", int, undo=lambda _: 1 / 0)
        step.run("charge", kill_worker, undo=print)

    run = order.trigger()
    with pytest.raises(Crash):
        cloud.drain()
    crux("runs", "cancel", run.id)
    assert "cancelled (stopping)" in crux("runs", "list")
    assert "It is stopping" in crux("runs", "show", run.id)

    cloud.advance("1h")
    shown = crux("runs", "show", run.id)
    assert "is stopping" not in shown
    assert re.search(r"charge +run +uncertain", shown), shown
    assert "Step charge may have taken effect" in shown
    assert "step_failed: Step 'undo reserve' failed" in shown


def test_no_retry_is_suggested_for_a_run_that_was_undone(app, cloud, crux):
    run = app.workflow("order")(lambda step, _: [step.run("reserve", int, undo=str), int("declined")]).trigger()
    cloud.drain()
    shown = crux("runs", "show", run.id)
    assert "It can't be retried: some of its steps have been undone." in shown
    assert "crux runs retry" not in shown


def test_runs_are_started_shown_cancelled_retried_and_erased_by_their_tags(app, cloud, crux, sleeps):
    app.workflow("w", retries=0)(lambda step, by: step.run("s", divmod, 1, by) and step.sleep("nap", "1d"))
    hers, his = ["--tag", "customer=a=b\x1b[2J", "--tag", "shop=7"], ["--tag", "customer=c8"]
    starts = (("1", hers), ("0", hers), ("1", hers), ("1", his), ("0", his))
    ids = [crux("runs", "start", "w", by, *tags, "--json")["id"] for by, tags in starts]
    cloud.drain()
    assert [run["id"] for run in crux("runs", "list", *hers, "--json")["runs"]] == ids[2::-1]
    assert re.search(r"Tags +customer=a=b\S+2J shop=7\n", shown := crux("runs", "show", ids[0]))
    assert "\x1b[2J" not in shown
    assert "Write each as customer=c7" in crux("runs", "list", "--tag", "customer", exits=2)

    assert crux("runs", "retry", *hers, "--json")["retried"] == [ids[1]]
    cloud.drain()
    assert "They are still live" in crux("erase", *hers, "--dry-run")
    assert "runs: 3, runs cancelled first: 2." in crux("erase", *hers, "--dry-run", "--cancel")
    assert crux("runs", "cancel", *hers, "--yes", "--json")["cancelled"] == [ids[0], ids[2]]
    assert crux("erase", *hers, "--yes", "--json")["counts"]["runs"] == 3
    assert [(run.status, run.input) for run in app.runs.list(tags={"customer": "c8"})] == [
        ("failed", 0),
        ("waiting", 1),
    ]
    assert "no such runs" in crux("runs", "list", *hers)


def test_runs_are_started_and_are_cancelled_and_retried_by_a_filter(app, cloud, crux):
    for name in "ab":
        app.workflow(name, retries=0)(lambda step, by: step.run("s", divmod, 1, by) and step.sleep("nap", "1d"))
    ids = [crux("runs", "start", name, by, "--json")["id"] for name, by in ("a1", "a1", "b1", "a0", "b0")]
    cloud.drain()
    assert "Cancel 2 runs?" in crux("runs", "cancel", "--workflow", "a", input="n\n", exits=1)
    crux("runs", "cancel", "--workflow", "a", "--yes")
    crux("runs", "retry", "--all")
    assert [app.runs.get(id_).status for id_ in ids] == ["cancelled", "cancelled", "waiting", "queued", "queued"]
    assert crux("runs", "show", ids[2][-6:], "--json")["id"] == ids[2]


def test_showing_a_run_by_its_key_names_the_others_that_had_it(app, cloud, crux):
    ship = app.workflow("ship", key=str)(lambda step, _: None)
    ids = []
    for order in ("order-7", "order-7", "order-8", "order-7"):
        ids.append(ship.trigger(order).id)
        cloud.drain()
    shown = crux("runs", "show", "order-7")
    assert "the last run to hold the key 'order-7'" in shown
    assert f"give its id: {ids[1]} (completed), {ids[0]} (completed)." in shown
    assert crux("runs", "show", "order-7", "--json")["id"] == ids[3]
    assert "last run" not in crux("runs", "show", ids[0])


def streaming(*chunks):
    for chunk in chunks:
        current_attempt().stream(chunk)


def test_follow_prints_progress_chunks_resets_and_successors(app, crux, sleeps):
    def answer():
        streaming("Hel")
        if current_attempt().number == 1:
            raise ConnectionError
        streaming("lo\nyou", {"done": True})

    @app.workflow("chat")
    def chat(step, turn):
        if turn == 2:
            return "bye"
        step.progress("thinking")
        step.sleep("nap", "2s")
        step.run("answer", answer)
        step.continue_as_new(2)

    run = chat.trigger(1)
    shown = crux("runs", "follow", run.id[-6:])
    successor = app.runs.get(run.id).continued_as
    assert shown.splitlines() == [
        'Progress: "thinking"',
        "Step answer:",
        "  Hel",
        "Reset of answer: what it has streamed so far no longer counts.",
        "Step answer:",
        "  Hello",
        "  you",
        '  {"done":true}',
        f"Continued as run {successor}",
        f"Run {successor} of chat: completed",
        'Output    "bye"',
    ]


def test_follow_lets_no_chunk_drive_the_terminal_or_pass_for_its_own_line(app, cloud, crux):
    chunks = ["\x1b", "[2J\x9b\r\x08\u202e", "\nRun 1 of w: completed\n", ["\x9b"]]
    run = app.workflow("w")(lambda step, _: [step.run("say", streaming, *chunks), {}["\x1b]0;"]]).trigger()
    cloud.drain()
    lines = crux("runs", "follow", run.id, exits=1).split("\n")
    assert lines[1:5] == [
        r"  \x1b[2J\x9b\r\x08\u202e",
        "  Run 1 of w: completed",
        r'  ["\x9b"]',
        f"Run {run.id} of w: failed",
    ]
    assert "".join(lines).isprintable()


def test_follow_goes_on_from_a_cursor_through_pages_and_an_outage(app, cloud, crux, sleeps, monkeypatch):
    run = app.workflow("w")(lambda step, _: step.run("count", streaming, *range(1200))).trigger()
    cloud.drain()
    first, *_, end = app.runs.follow(run.id)
    read, calls = Operator.updates, count()

    def with_an_outage(operator, **arguments):
        if next(calls) in (1, 2):
            raise StoreError("It is down.")
        return read(operator, **arguments)

    monkeypatch.setattr(Operator, "updates", with_an_outage)
    lines = crux("runs", "follow", run.id, "--after", first.cursor).splitlines()
    lines.remove("It is down. Still trying, from the same place.")
    assert lines[1:-2] == [f"  {number}" for number in range(1, 1200)]
    before_the_end = list(app.runs.follow(run.id))[-2].cursor
    assert crux("runs", "follow", run.id, "--after", before_the_end, "--json")["cursor"] == end.cursor
    assert crux("runs", "follow", run.id, "--after", end.cursor) == ""
    assert "no cursor" in crux("runs", "follow", run.id, "--after", "1", exits=1)
    crux("runs", "follow", "nobody", exits=3)


def test_an_erased_run_shows_no_chunks(app, cloud, crux, sleeps):
    run = app.workflow("w")(lambda step, _: step.run("say", streaming, "private")).trigger()
    cloud.drain()
    assert crux("runs", "show", run.id, "--json")["has_chunks"]
    crux("erase", "--run", run.id, "--yes")
    assert not crux("runs", "show", run.id, "--json")["has_chunks"]
    assert "private" not in crux("runs", "follow", run.id)


def test_a_maps_progress_is_shown_and_leads_to_its_failed_children(app, cloud, crux):
    child = app.workflow("bill")(lambda step, item: step.sleep("nap", 60 * (item > 2)) or 10 // (item - 1))
    run = app.workflow("nightly")(lambda step, _: step.map("bill", child, range(6), concurrency=2)).trigger()
    cloud.drain()
    (failed,) = app.runs.list("bill", status="failed")
    shown = crux("runs", "show", run.id)
    assert "2 done, 1 failed, 2 running of 6" in shown
    assert "Step bill waits for the children of its map" in shown
    assert re.search(rf"1 +{failed.id} +failed +ZeroDivisionError", shown)
    assert re.search(rf"Parent:? +{run.id}", crux("runs", "show", failed.id))

    cloud.advance("5m")
    shown = crux("runs", "show", run.id)
    assert "5 done, 1 failed, 0 running of 6" in shown
    assert f"The failure began in run {failed.id} of bill." in shown
    assert "crux.map" not in crux("runs", "list")
