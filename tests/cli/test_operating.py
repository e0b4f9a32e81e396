"""The commands that operate a stack, with the local cloud answering as a deployed one."""

import json
import re
from datetime import timedelta

import pytest
from botocore.exceptions import NoCredentialsError
from click.testing import CliRunner
from pydantic import BaseModel

from crux_cloud import Batch
from crux_cloud._util.clock import current_clock, new_id
from crux_cloud.cli._main import crux as main
from tests.support import Crash, as_deployed, failing, kill_worker


@pytest.fixture
def crux(cloud):
    def run(*arguments, exits=0, input=None):
        cloud.invoke("sweeper", {})  # It publishes the names that the app declares.
        result = CliRunner().invoke(main, [*arguments, "--stack", "shop"], input=input, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    with as_deployed(cloud):
        yield run


def payloads(app, name="e"):
    return [event.payload for event in app.events.list(name)][::-1]


def numbered(count):
    return "".join(f'{{"id": {n}}}\n' for n in range(1, count + 1))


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


def test_a_dead_letter_makes_the_doctor_fail_until_it_is_redriven(app, cloud, crux):
    broken, heard = [True], []
    app.subscriber("audit", on="e")(lambda event: 1 / 0 if broken else heard.append(event.payload))
    app.emit("e", 1)
    cloud.advance("1h")
    assert "1 of subscribers" in crux("doctor", exits=5)
    (row,) = crux("dead-letters", "list").splitlines()[1:]
    assert row.endswith("audit failed on e: ZeroDivisionError: division by zero")

    broken.clear()
    cloud.skip(1)  # moto shows a message again only after its visibility time, not at it.
    crux("dead-letters", "redrive", "subscribers", exits=2)
    crux("dead-letters", "redrive", *row.split()[:2])
    cloud.drain()
    assert (heard, crux("doctor", "--json")["ok"]) == ([1], True)


def test_shapes_are_sharded_and_retired(app, cloud, collect, crux):
    run = collect.trigger(1)
    cloud.advance("2m")
    (shape,) = crux("doctor", "--json")["shapes"]
    assert "4 shards" in crux("doctor", "--shards", "invoice.paid", shape["id"], "4")
    assert shape["id"] in crux("doctor")
    assert run.id in crux("doctor", "--retire", "invoice.paid", shape["id"], exits=1)
    app.runs.cancel(run.id)
    cloud.drain()
    crux("doctor", "--retire", "invoice.paid", shape["id"])


def test_a_machine_is_shown_and_sent_to(app, cloud, crux):
    app.machine("order", initial="new", states={"new": {"on": {"PAY": "paid"}}, "paid": {}}).create("7")
    assert "PAY (to paid)" in crux("machines", "show", "order", "7")
    assert "from new to paid" in crux("machines", "send", "order", "7", "PAY")
    crux("machines", "send", "order", "7", "PAY", exits=1)
    assert crux("machines", "show", "order", "7").split()[-3:] == ["new", "PAY", "paid"]
    crux("machines", "show", "order", "8", exits=3)


def test_keys_are_listed_as_a_table_or_as_json(crux):
    crux("keys", "create", "--name", "[red]ci", "--allow", "a.*")
    (key,) = crux("keys", "list", "--json")["keys"]
    assert crux("keys", "list").split()[-5:] == [key["id"], key["created"], "emit", "a.*", "[red]ci"]


def test_a_narrow_terminal_gets_whole_ids_and_nothing_to_obey(app, cloud, crux, monkeypatch):
    def fail(step, _):
        raise ValueError("[bold]:smile: \x1b[2J\x9b")

    run = app.workflow("w")(fail).trigger()
    event = app.emit("e", "[/x]\x9b\u202e")
    cloud.drain()
    monkeypatch.setenv("FORCE_COLOR", "1")
    for columns in ("20", "110"):
        monkeypatch.setenv("COLUMNS", columns)
        assert run.id in crux("runs", "list")
        listed = crux("events", "list", "e")
        assert event.id in listed
        assert r"[/x]\x9b\u202e" in listed
    assert r"[bold]:smile: \x1b[2J\x9b" in crux("runs", "show", run.id)


def test_each_bad_line_is_named_and_a_rerun_stores_nothing_twice(app, crux):
    class Row(BaseModel):
        id: int

    app.signal("e", Row)
    text = b'{"id": 1}\n\n{"id": \n{"id": "x"}\n{}\n{"id": 1e999}\n{"id": "\xe9"}\n{"id": "\\ud800"}\n{"id": 2}'
    command = "emit", "e", "--lines", "-", "--key-field", "id"
    told = crux(*command, input=text, exits=1)
    for cause in ("3: The line is not valid JSON", "5: There is no field 'id'", "not UTF-8", "2 stored"):
        assert cause in told
    again = crux(*command, "--json", input=text, exits=1)
    assert ([each["line"] for each in again["refused"]], again["duplicates"]) == ([3, 4, 5, 6, 7, 8], 2)
    assert payloads(app) == [{"id": 1}, {"id": 2}]


def test_files_from_windows_are_read_alike(app, crux):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        crux("emit", "e", "--lines", "-", input='"é\u2028"\r\n \r\n2\r\n'.encode(encoding))
        crux("emit", "e", "--file", "-", input='[\r\n"é"]\r\n'.encode(encoding))
    assert payloads(app) == ["é\u2028", 2, ["é"]] * 3


def test_batches_keep_the_order_and_the_limits(app, cloud, crux):
    large = ['"' * 1_000_000] * 3
    text = numbered(101) + "".join(f"{json.dumps(each)}\n" for each in [*large, "x" * 5_300_000, "last"])
    with cloud.record() as requests:
        account = crux("emit", "e", "--lines", "-", "--json", input=text, exits=1)
    assert [(each["line"], each["code"]) for each in account["refused"]] == [(105, "too_large")]
    assert payloads(app) == [*({"id": n} for n in range(1, 102)), *large, "last"]
    assert all(len(request.params["Payload"]) < 6_000_000 for request in requests if request.operation == "Invoke")


@pytest.mark.parametrize("keyed", [[], ["--key-field", "id"]])
def test_an_outage_leaves_an_account_to_go_on_from(app, cloud, crux, keyed):
    def down_at_the_third(request, send):
        is_third = request.operation == "TransactWriteItems" and r"{\"id\":3}" in json.dumps(
            request.params, default=str
        )
        return request.fail("AccessDeniedException") if is_third else send()

    with cloud.intercept(down_at_the_third):
        told = crux("emit", "e", "--lines", "-", *keyed, input=numbered(5), exits=4)
    assert "2 stored" in told
    assert "Line 3 may or may not have been stored. No line after 3 was." in told
    crux("emit", "e", "--lines", "-", "--from-line", "3", *keyed, input=numbered(5))
    assert [payload["id"] for payload in payloads(app)] == [1, 2, 3, 4, 5]


def test_tail_prints_late_events_and_bursts_once(app, cloud, crux, monkeypatch):
    app.emit("e", "past")
    early = new_id()
    cloud.advance("5s")

    def script():
        for n in range(30):
            app.emit("e", n)
        yield
        with monkeypatch.context() as patch:
            patch.setattr(current_clock(), "new_id", lambda after: early)
            app.emit("e", "late")
        yield
        app.emit("new.name", "slow relay")
        records = cloud.take_records()
        cloud.skip("5m")
        yield
        cloud.invoke("relay", {"Records": records})
        yield
        yield
        app.emit("e", "last")
        yield

    steps = script()
    monkeypatch.setattr("crux_cloud.cli.operating._tail._pause", lambda: next(steps))
    lines = crux("events", "tail", "--limit", "33").splitlines()[1:]
    assert [json.loads(line.split("  ")[-1]) for line in lines] == [*range(30), "late", "slow relay", "last"]
    assert crux("events", "tail", "e", "--since", "1h", "--limit", "1", "--json")["payload"] == "past"


@pytest.mark.parametrize(
    ("arguments", "input", "exits", "told"),
    [
        (["emit", "e"], "", 2, "give null"),
        (["emit", "e", "--lines", "-"], "\n", 1, "is empty"),
        (["emit", "e", "{id: 7}"], "", 1, "not valid JSON"),
        (["emit", "e", "1", "--key", "\udce9"], "", 2, "not UTF-8"),
        (["emit", "e", "--lines", "-"], "[\n1\n]", 1, "indented JSON"),
        (["emit", "e", "1", "--port", "1"], "", 2, "not both"),
        (["events", "tail", "--since", "soon"], "", 2, "--since"),
        (["runs", "show", "order-7"], "", 3, "No run has"),
    ],
)
def test_a_mistake_is_explained(app, crux, arguments, input, exits, told):
    assert told in crux(*arguments, input=input, exits=exits)
    assert payloads(app) == []


def test_missing_credentials_are_an_outage(cloud):
    with failing(cloud, "DescribeStacks", lambda *_: NoCredentialsError()):
        result = CliRunner().invoke(main, ["runs", "list", "--stack", "shop"], catch_exceptions=False)
    assert (result.exit_code, "Unable to locate credentials" in result.stderr) == (4, True)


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


def test_limits_shows_who_holds_and_who_waits_and_pauses_a_workflow(app, cloud, crux):
    limit = app.limit("imports", concurrency=1).per(lambda tenant: tenant)
    workflow = app.workflow("import", limit=limit)(lambda step, _: step.sleep("nap", "1h"))
    app.workflow("digest", on="e", batch=Batch(10, "1h"))(lambda step, events: None)
    assert "Nothing holds a slot" in crux("limits")
    holder, held, _ = (workflow.trigger("acme\x1b[2J") for _ in range(3))
    app.emit("e")
    cloud.drain()

    shown = crux("limits")
    assert re.search(rf"imports +concurrency +acme\\x1b\[2J +1 +2 .* {holder.id}", shown), shown
    assert re.search(r"digest +batch .* 1 ", shown), shown
    assert crux("limits", "imports", "--key", "other", "--json")["lines"] == []
    assert "The run waits for its turn under limit imports" in crux("runs", "show", held.id)

    assert "no workflow named" in crux("limits", "pause", "typo", exits=3)
    crux("limits", "pause", "import")
    cloud.advance("1d")
    assert "import is paused" in crux("limits")
    assert "import to be resumed" in crux("runs", "show", held.id)
    crux("limits", "resume", "import")
    cloud.advance("2h")
    assert len(list(app.runs.list("import", "completed"))) == 3


@pytest.fixture
def sleeps(cloud, monkeypatch):
    """The stack works while a command waits for it. A test may put exceptions here, for the next waits to raise."""
    interruptions = []

    def sleep(_seconds):
        if interruptions and (interruption := interruptions.pop(0)):
            raise interruption
        cloud.advance("1s")

    monkeypatch.setattr("crux_cloud.cli.operating._jobs.time.sleep", sleep)
    return interruptions


def test_events_are_listed_by_time_and_match_and_replayed_after_asking(app, cloud, crux, sleeps):
    seen = []
    app.workflow("w", on="e")(lambda step, event: step.run("s", seen.append, event.payload["n"]))
    for number in range(4):
        cloud.advance("1h")
        app.emit("e", {"n": number, "odd": number % 2})
    cloud.drain()
    since = f"{cloud.now - timedelta(minutes=150):%Y-%m-%dT%H:%M}"
    listed = crux("events", "list", "--since", since, "--until", "30m", "--match", '{"odd": 1}', "--json")
    assert [event["preview"] for event in listed["events"]] == ['{"n":1,"odd":1}']
    assert "JSON object" in crux("events", "list", "--match", "1", exits=2)
    assert "such as 2h" in crux("events", "list", "--since", "soon", exits=2)

    command = ["events", "replay", "e", "--to", "w", "--since", since]
    assert "It would touch events: 3." in crux(*command, input="n\n", exits=1)
    assert "Those that do: w" in crux(*command, "--to", "typo", exits=3)
    assert len(seen) == 4
    assert "Done: events: 3." in crux(*command, input="y\n")
    assert seen[4:] == [1, 2, 3]


def test_an_erasure_is_shown_asked_for_interrupted_and_resumed(app, cloud, crux, sleeps):
    app.workflow("w", on="e")(lambda step, event: step.sleep("nap", event.payload["nap"]))
    receipts = [app.emit("e", {"who": "ada", "nap": nap}) for nap in (0, "1d")]
    cloud.drain()
    command = ["erase", "e", "--match", '{"who": "ada"}']
    assert "It would touch events: 1, runs: 1, live runs: 1." in crux(*command, "--dry-run")
    assert "--match" in crux("erase", "e", exits=2)

    sleeps.append(KeyboardInterrupt)
    job = re.search(r"--resume (\w+)", crux(*command, "--yes", exits=130))[1]
    cloud.advance("1h")
    assert app.events.get(receipts[0].id).payload != "erased"
    assert receipts[1].run_ids[0] in crux("erase", "--resume", job, exits=1)
    assert crux(*command, "--cancel", "--yes", "--json")["counts"]["live"] == 0
    assert [event["preview"] for event in crux("events", "list", "--json")["events"]] == ['"erased"'] * 2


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


def test_an_erasure_names_the_runs_that_its_pattern_does_not_cover(app, cloud, crux, sleeps):
    run = app.workflow("w")(lambda step, _: None).trigger({"customer": "c7"})
    cloud.drain()
    told = crux("erase", "user.*", "--match", '{"customer": "c7"}', "--yes")
    assert f"Left with their data: {run.id}. Their input or tags match" in told


def test_a_machines_instances_are_listed_sent_data_and_erased(app, cloud, crux, sleeps):
    parcel = app.machine("parcel", initial="sent", states={"sent": {"on": {"LOSE": "lost"}}, "lost": {}}, data=dict)
    for id in "abc":
        parcel.create(id)
    assert "as expected" in crux("machines", "send", "parcel", "b", "LOSE", "--expect", "lost", exits=1)
    crux("machines", "send", "parcel", "b", "LOSE", "--data", '{"at": "sea"}')
    assert re.search(r'b +lost .*"sea"', crux("machines", "list", "parcel", "--state", "lost"))
    assert "--after a" in crux("machines", "list", "parcel", "--limit", "1")
    assert "no state 'typo'" in crux("machines", "list", "parcel", "--state", "typo", exits=3)
    crux("erase", "--machine", "parcel", "b", "--yes")
    assert [each["id"] for each in crux("machines", "list", "parcel", "--json")["instances"]] == ["a", "c"]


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
