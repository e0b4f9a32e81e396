"""After an erasure, the table and the bucket have no trace of what came of those events, and all of anyone else's."""

import json
from collections import Counter
from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud import Batch, ConfigError, Debounce, Event, RunError, StepError, TransitionError
from crux_cloud.testing import Faults, replay
from tests.support import Crash, before_request, crash, failing, job_items, through_deaths, traces_of

ADA, BOB = "adalovelace", "bobbytables"


class Person(BaseModel):
    who: str
    text: str = ""


def erased(app, cloud, who=ADA, pattern="user.*", **options):
    run = app.erase(pattern, match={"who": who}, **options)
    cloud.drain()
    return app.runs.wait(run.id)


def everything(app):
    """An app that copies its event's data to every place that there is."""
    account = app.machine("account", initial="a", states={"a": {"on": {"SET": "a"}}}, data=Person)
    limit = app.limit("l", concurrency=1).per(lambda event: event.payload.who)
    child = app.workflow("child")(lambda step, person: person)
    loose = app.workflow("loose", key=lambda text: text[:20])(lambda step, text: text.upper())
    app.subscriber("s", on="user.joined")(lambda event: app.emit("heard", [event.payload["who"][::-1], event.payload]))
    app.workflow("grandchild", on="heard", retries=0)(lambda step, event: step.run("s", int, event.payload[1]["who"]))
    app.workflow("debounced", on="user.joined", debounce=Debounce("1s", key=lambda event: event.payload["who"]))(
        lambda step, event: event.payload
    )

    @app.workflow("w", on=app.signal("user.joined", Person), limit=limit)
    def body(step, given: Event[Person]):
        if not isinstance(given, Event):
            return given
        person, text = given.payload, given.payload.who + given.payload.text
        step.progress(person.who)
        step.run(f"greet-{person.who}", str, text)
        step.invoke("child", child, text)
        step.run("trigger", lambda: loose.trigger(text, idempotency_key=person.who).id)
        step.emit("emit", "derived", text)
        step.run("create", lambda: account.create(given.id, data=Person(who=person.who)))
        step.send("send", account, given.id, "SET")
        question = step.question("q")
        step.run("answer", lambda: app.answer(question.token, text).duplicate)
        step.wait_for_answer("a", question)
        step.race(
            "r", {person.who: lambda step: step.wait_for_event("w", "never", match={"who": person.who}, timeout=1)}
        )
        with pytest.raises(StepError):
            step.run("fail", int, person.who, retries=0)
        return step.invoke("chain", chain, [0, text])

    chain = app.workflow("chain")(lambda step, it: it[1] if it[0] == 2 else step.continue_as_new([it[0] + 1, it[1]]))
    return account


@pytest.mark.parametrize("size", [0, 3000, 100_000])
def test_no_trace_is_left_and_no_one_elses_data_is_touched(app, cloud, size):
    account = everything(app)
    receipts = {
        who: app.emit("user.joined", {"who": who, "text": " x" * size}, idempotency_key=who) for who in (ADA, BOB)
    }
    cloud.advance("1m")
    bobs, before = traces_of(cloud, BOB), [app.runs.get(run.id) for run in app.runs.list()]
    assert len(traces_of(cloud, ADA)) == len(bobs) > 20
    counts = erased(app, cloud, dry_run=True)
    assert len(traces_of(cloud, ADA)) == len(bobs)

    assert erased(app, cloud) == counts
    assert counts == {
        "events": 5,
        "runs": 8,
        "shared_runs": 0,
        "instances": 1,
        "cancelled": 0,
        "live": 0,
        "live_runs": [],
        "events_left": 0,
        "left": {},
    }
    assert (traces_of(cloud, ADA), traces_of(cloud, ADA[::-1]), traces_of(cloud, BOB)) == ([], [], bobs)
    assert sum(app.runs.get(run.id) == run for run in before) == len(before) / 2
    run = app.runs.get(receipts[ADA].run_ids[0])
    assert (run.status, run.input.payload, run.output, run.progress) == ("completed", "erased", "erased", "erased")
    assert (app.events.get(receipts[ADA].id).payload, account.get(receipts[ADA].id).data) == ("erased", "erased")
    assert cloud.client().runs.get(run.id).steps[0].result == "erased"
    assert job_items(cloud) == []

    assert app.emit("user.joined", {"who": ADA}, idempotency_key=ADA).duplicate
    assert (erased(app, cloud)["events"], traces_of(cloud, ADA)) == (0, [])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_same_under_faults_with_objects_that_crashes_have_left(app, local_cloud, seed):
    everything(app)
    cloud = local_cloud(app, faults=Faults(seed=seed, crash_after=0.02))
    for who in (ADA, BOB):
        app.emit("user.joined", {"who": who, "text": " x" * 40_000})
    cloud.advance("1d")
    bobs = traces_of(cloud, BOB)
    run = app.erase("user.*", match={"who": ADA})
    cloud.advance("2d")
    assert (app.runs.wait(run.id)["live"], traces_of(cloud, ADA), traces_of(cloud, BOB)) == (0, [], bobs)


def test_a_payload_whose_emitter_died_before_its_commit_goes_too(app, cloud):
    app.emit("user.joined", {"who": BOB})
    for who in (ADA, BOB):
        with pytest.raises(Crash), failing(cloud, "TransactWriteItems", crash):
            app.emit("user.joined", {"who": who, "text": "x" * 100_000})
    cloud.advance("2m")
    erased(app, cloud)
    assert (traces_of(cloud, ADA), len(traces_of(cloud, BOB))) == ([], 2)


def test_an_object_that_a_crash_left_goes_with_the_erasure_after_one_that_left_a_live_run(app, cloud):
    app.workflow("greet", on="user.joined")(lambda step, event: step.run("text", lambda: event.payload["who"] * 20_000))
    app.workflow("nap", on="user.napped")(lambda step, _: step.sleep("nap", "1d"))
    app.emit("user.joined", {"who": ADA})
    with pytest.raises(Crash), failing(cloud, "PutObject", lambda _, send: crash(send())):
        cloud.drain()
    app.emit("user.napped", {"who": ADA})
    cloud.advance("1h")
    assert erased(app, cloud)["live"] == 1
    cloud.advance("1d")
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])


def test_a_later_payload_stays_even_if_its_emitters_clock_is_far_behind(app, local_cloud):
    cloud = local_cloud(app, faults=Faults.only(1, clock_skew=1))
    payload, later = {"who": ADA, "text": "x" * 100_000}, []
    app.emit("user.joined", {"who": ADA})
    cloud.advance("5s")
    run = app.erase("user.*", match={"who": ADA})
    cloud.skip("5s")
    for _ in range(30):
        cloud.spawn(lambda: later.append(app.emit("user.joined", payload).id))
    cloud.advance("1h")
    assert app.runs.wait(run.id)["events"] == 1
    assert [app.events.get(id_).payload for id_ in later] == [payload] * 30


@pytest.mark.parametrize("size", [0, 1000])
@pytest.mark.parametrize("by_a_scan", [False, True])
def test_a_run_that_received_several_peoples_events_loses_all_that_it_recorded_from_then_on(
    app, cloud, size, by_a_scan
):
    child = app.workflow("child")(lambda step, who: len(who))

    @app.workflow("collector")
    def collector(step, seen):
        for _ in range(2 * (not seen)):
            who = step.wait_for_event("next", "user.wrote").payload["who"]
            seen = [*seen, step.run("shout", str.upper, f"hello {who}")]
            step.invoke("child", child, who)
            step.emit("thank", "thanked", {"to": who})
        return (
            seen
            if step.run("is last", lambda: len(list(app.runs.list("collector"))) > 1)
            else step.continue_as_new(seen)
        )

    parent = app.workflow("parent")(lambda step, _: step.invoke("collect", collector, [])).trigger()
    for who in (ADA, BOB):
        by_a_scan or cloud.drain()
        app.emit("user.wrote", {"who": who, "text": "hello " + "x" * size})
    cloud.drain()
    counts = erased(app, cloud)

    assert (traces_of(cloud, ADA), counts["events"], counts["runs"], counts["shared_runs"]) == ([], 2, 0, 4)
    steps = list(app.runs.list("collector"))[-1].steps
    assert [getattr(step.result, "payload", step.result) for step in [*steps[:3], *steps[5:7]]] == ["erased"] * 5
    assert [(run.input, run.output) for run in app.runs.list("child")] == [(BOB, 11), ("erased", "erased")]
    assert ([event.payload for event in app.events.list("thanked")], app.runs.wait(parent.id)) == (
        [{"to": BOB}, "erased"],
        "erased",
    )


def test_a_batch_that_has_run_is_blanked_and_one_that_is_open_goes_on_without_her(app, cloud):
    @app.workflow("digest", on="user.wrote", batch=Batch(2, "1h"))
    def digest(step, events):
        return [step.run("mail", str, event.payload["who"]) for event in events]

    app.workflow("own", on="user.wrote", batch=Batch(9, "1h", key=lambda event: event.payload["who"]))(
        lambda step, _: 1
    )
    for who in (ADA, BOB, ADA):
        app.emit("user.wrote", {"who": who})
    cloud.drain()
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])
    app.emit("user.wrote", {"who": BOB})
    cloud.advance("2h")
    later, first = app.runs.list("digest", "completed")
    assert ([step.result for step in first.steps], first.input[0].payload, later.output) == (
        ["erased", "erased"],
        "erased",
        [BOB],
    )


@pytest.mark.parametrize("how", ["later", "cancel"])
def test_a_live_run_is_left_whole_until_it_has_ended_or_is_cancelled(app, cloud, how):
    undone = []

    @app.workflow("live", on="derived")
    def live(step, event):
        step.run("book", str, event.payload, undo=undone.append)
        step.sleep("nap", "1d")
        return event.payload

    app.workflow("w", on="user.joined")(lambda step, event: step.emit("e", "derived", event.payload["who"]))
    first = app.emit("user.joined", {"who": ADA})
    cloud.drain()
    (run,) = app.runs.list("live")
    counts = erased(app, cloud)
    assert (counts["live_runs"], counts["events"], counts["events_left"]) == ([run.id], 1, 1)
    assert (app.events.get(first.id).payload, replay(app, app.runs.export(run.id))) == ("erased", "waiting")
    if how == "later":
        cloud.deploy(app)
        cloud.advance("1d")
        assert app.runs.wait(run.id) == ADA

    assert erased(app, cloud, BOB, cancel=True)["runs"] == 0
    assert (erased(app, cloud, cancel=how == "cancel")["runs"], traces_of(cloud, ADA)) == (1, [])
    assert undone == [ADA] * (how == "cancel")


def test_an_erased_run_is_neither_retried_nor_replayed_and_its_event_reaches_no_one(app, cloud):
    heard = []
    app.subscriber("s", on="user.*")(heard.append)
    app.workflow("w", on="user.joined")(lambda step, event: int(event.payload["who"]))
    waiter = app.workflow("waiter")(lambda step, _: step.wait_for_event("w", "user.joined", since=began, timeout=0))
    began, (run_id,) = cloud.now, app.emit("user.joined", {"who": ADA}).run_ids
    cloud.drain()
    erased(app, cloud)
    late = [waiter.trigger(), app.events.replay("user.joined", to="s", since=began)]
    cloud.drain()

    assert (app.runs.wait(late[0].id), app.runs.wait(late[1].id)["replayed"], len(heard)) == (None, 0, 1)
    assert (str(app.runs.get(run_id).error), traces_of(cloud, ADA)) == ("erased", [])
    for use in (app.runs.retry, lambda id: replay(app, json.loads(json.dumps(app.runs.export(id))))):
        with pytest.raises(RunError, match="has been erased"):
            use(run_id)


def test_a_batch_that_closes_as_it_is_erased_is_left_whole_for_the_next_erasure(app, cloud):
    @app.workflow("w", on="user.joined", batch=Batch(5, "1h"))
    def mail(step, events):
        names = [step.run("mail", str, event.payload["who"]) for event in events]
        step.sleep("nap", "1d")
        return names

    def close_it_first(request, send):
        if request.operation == "BatchWriteItem" and "line#" in str(request.params) and not closed:
            closed.append(True)
            for who in ("cecilia", "dorothy", "eleanor"):
                app.emit("user.joined", {"who": who})
            cloud.drain()
        return send()

    closed = []
    for who in (ADA, BOB):
        app.emit("user.joined", {"who": who})
    cloud.drain()
    with cloud.intercept(close_it_first):
        counts = erased(app, cloud)
    assert (closed, counts["live"], counts["events_left"]) == ([True], 1, 1)
    cloud.advance("2d")
    assert app.runs.wait(counts["live_runs"][0])[:2] == [ADA, BOB]
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])


@pytest.mark.parametrize("size", [0, 100_000])
def test_a_relay_that_comes_after_the_erasure_brings_nothing_back(app, cloud, size):
    heard = []
    app.subscriber("s", on=app.signal("user.joined", Person).when(who=ADA))(heard.append)
    app.emit("user.joined", {"who": ADA, "text": "x" * size})
    late = cloud.take_records()
    erased(app, cloud)
    # The emitter didn't know of these, so the relay starts them.
    app.workflow("keyed", on="user.joined", key=lambda event: event.payload.who)(lambda step, it: heard.append(it))
    app.workflow("batched", on="user.joined", batch=Batch(5, "1s", key=lambda event: event.payload.who))(
        lambda step, events: heard.append(events)
    )
    cloud.invoke("relay", {"Records": late})
    cloud.advance("1h")
    assert (heard, traces_of(cloud, ADA), cloud.dead_letters) == ([], [], [])


def test_a_worker_that_remembers_an_erased_event_gives_it_to_no_later_run(app, cloud):
    heard = []
    app.workflow("first", on="user.joined")(lambda step, event: None)
    app.emit("user.joined", {"who": ADA})
    late = cloud.take_records()
    cloud.invoke("relay", {"Records": late})
    cloud.drain()
    erased(app, cloud)
    app.workflow("plain", on="user.joined")(lambda step, event: heard.append(event))
    app.workflow("batched", on="user.joined", batch=Batch(5, "1s"))(lambda step, events: heard.append(events))
    cloud.invoke("relay", {"Records": late})
    cloud.advance("1h")
    assert (heard, len(list(app.runs.list(status="skipped")))) == ([], 2)


@pytest.mark.parametrize("way", ["match", "tags"])
@pytest.mark.parametrize("pauses_at", ["link", "wait"])
def test_a_worker_that_read_her_event_just_before_its_erasure_leaves_no_copy(app, cloud, way, pauses_at):
    app.workflow("w", on="user.joined", tags=lambda event: {"who": event.payload["who"]})(lambda step, _: None)
    waiter = app.workflow("waiter")(
        lambda step, _: (event := step.wait_for_event("w", "user.joined", since=began, timeout=0)) and event.payload
    )
    began, jobs = cloud.now, []
    app.emit("user.joined", {"who": ADA})
    cloud.drain()

    def erase_first(request, send):
        item = request.params.get("Item", {})
        if not jobs and (item.get("kind") == {"S": "link"} if pauses_at == "link" else "event_name" in item):
            jobs.append(app.runs.erase(tags={"who": ADA}) if way == "tags" else app.erase("user.*", match={"who": ADA}))
            cloud.drain()
        return send()

    waiter.trigger()
    with cloud.intercept(erase_first):
        cloud.advance("1m")
    assert (app.runs.wait(jobs[0].id)["live"], traces_of(cloud, ADA)) == (0, [])


def test_a_step_can_wait_for_the_erasure_that_it_has_started(app, cloud):
    app.workflow("waiter")(lambda step, _: step.wait_for_event("w", "user.joined").id).trigger()
    cloud.drain()
    app.emit("user.joined", {"who": ADA})
    cloud.drain()
    run = app.workflow("forget")(lambda step, _: step.run("erase", lambda: erased(app, cloud)["events"])).trigger()
    cloud.drain()
    assert (app.runs.wait(run.id), traces_of(cloud, ADA)) == (1, [])


def test_what_happens_during_an_erasure_is_erased_too(app, cloud):
    waiter = app.workflow("waiter")(lambda step, _: step.wait_for_event("w", "user.joined", since=began).payload)
    began = cloud.now
    app.emit("user.joined", {"who": ADA})
    cloud.drain()

    def receive_it_first(request, send):
        if "#gone" in request.params.get("UpdateExpression", "") and not late:
            late.append(waiter.trigger())
            cloud.drain()
        return send()

    late = []
    with cloud.intercept(receive_it_first):
        erased(app, cloud)
    assert (app.runs.wait(late[0].id), traces_of(cloud, ADA)) == ("erased", [])


@pytest.mark.slow
def test_an_erasure_that_is_cut_short_anywhere_is_finished_with_the_same_counts(app, cloud):
    app.workflow("w", on="user.joined")(lambda step, event: step.emit("e", "derived", event.payload))
    outputs = Counter()
    for requests in range(0, 1000, 9):
        app.emit("user.joined", {"who": ADA})
        cloud.advance("3m")
        run = app.erase("user.joined", match={"who": ADA})
        with before_request(cloud, requests, "worker", crash) as crashed:
            through_deaths(cloud, timedelta(minutes=6))
        outputs[app.runs.wait(run.id)["events"], app.runs.wait(run.id)["runs"], *traces_of(cloud, ADA)] += 1
        if not crashed:
            break
    assert (list(outputs), outputs[2, 1] > 10) == ([(2, 1)], True)


def test_a_cancelled_erasure_keeps_nothing_of_its_match(app, cloud):
    app.runs.cancel(app.erase("user.*", match={"who": ADA}).id)
    cloud.drain()
    assert traces_of(cloud, ADA) == []
    with pytest.raises(ConfigError, match="needs a match="):
        app.erase("user.*", None)


def test_one_run_is_erased_with_all_that_came_of_it(app, cloud):
    child = app.workflow("child")(lambda step, who: step.emit("e", "derived", who) and who)
    parent = app.workflow("parent")(lambda step, who: step.invoke("c", child, who))
    runs = [parent.trigger(who, idempotency_key=who) for who in (ADA, BOB)]
    cloud.drain()
    bobs, job = traces_of(cloud, BOB), app.runs.erase(runs[0].id)
    cloud.drain()
    assert (app.runs.wait(job.id)["runs"], traces_of(cloud, ADA), traces_of(cloud, BOB)) == (2, [], bobs)
    assert (parent.trigger(ADA, idempotency_key=ADA).input, traces_of(cloud, ADA)) == ("erased", [])


def test_one_instance_is_erased_with_its_id_history_timers_and_runs(app, cloud):
    states = {"a": {"on": {"GO": "a"}, "after": {"1d": "GO"}}}
    account = app.machine("account", initial="a", states=states, data=Person)
    app.workflow("w", on="account.a")(lambda step, event: event.payload)
    for who in (ADA, BOB):
        account.create(who, data={"who": who})
        account.send(who, "GO", idempotency_key="k")
    cloud.advance("36h")
    bobs, job = traces_of(cloud, BOB), account.erase(ADA)
    cloud.drain()

    assert (traces_of(cloud, ADA), traces_of(cloud, BOB), app.runs.wait(job.id)["events"]) == ([], bobs, 2)
    with pytest.raises(TransitionError, match="has been erased"):
        account.send(ADA, "GO", idempotency_key="k")
    cloud.advance("1d")
    assert ([each.id for each in account.list()], traces_of(cloud, ADA)) == ([BOB], [])


def test_data_that_later_transitions_have_carried_on_goes_until_other_data_is_set(app, cloud):
    account = app.machine("account", initial="a", states={"a": {"on": {"GO": "a"}}}, data=Person)
    app.workflow("w", on="user.joined")(lambda step, event: step.send("s", account, "1", "GO", data=event.payload))
    account.create("1")
    app.emit("user.joined", {"who": ADA})
    cloud.drain()
    account.send("1", "GO")
    account.send("1", "GO", data={"who": BOB})
    erased(app, cloud)
    assert (traces_of(cloud, ADA), account.get("1").data.who, len(account.history("1"))) == ([], BOB, 3)


def mailing(app, given):
    """A batch of two people's events, which starts a run for each."""
    mail = app.workflow("mail")(lambda step, it: step.sleep("nap", "1h") or it)

    @app.workflow("digest", on="user.joined", batch=Batch(2, within="1m"))
    def digest(step, events):
        for event in events:
            step.run("mail", lambda payload=event.payload: mail.trigger(given(payload)).id)


def test_a_live_run_that_came_of_a_shared_one_is_found_again(app, cloud):
    mailing(app, dict)
    for who in (ADA, BOB):
        app.emit("user.joined", {"who": who})
    cloud.drain()
    assert erased(app, cloud)["live"] == 1
    cloud.advance("2h")
    assert (erased(app, cloud)["runs"], traces_of(cloud, ADA)) == (1, [])
    assert {"who": BOB} in [run.output for run in app.runs.list("mail")]
    assert job_items(cloud) == []


def test_so_is_a_live_successor_of_a_shared_run(app, cloud):
    @app.workflow("collect")
    def collect(step, seen):
        if len(seen) == 2:
            return step.sleep("nap", "1h") or seen
        return step.continue_as_new([*seen, step.wait_for_event("w", "user.joined").payload["who"]])

    collect.trigger([])
    for who in (ADA, BOB):
        cloud.advance("1s")
        app.emit("user.joined", {"who": who})
    cloud.drain()
    assert erased(app, cloud)["live"] == 1
    cloud.advance("2h")
    assert (erased(app, cloud)["live"], traces_of(cloud, ADA)) == (0, [])


@pytest.mark.parametrize("more", [{"via": "email"}, {"note": "sent with love"}, {"ids": [*range(1000, 4000)]}])
def test_a_fields_name_or_a_part_of_one_of_her_strings_is_not_her_data(app, cloud, more):
    mailing(app, lambda payload: {"email": payload["who"], "status": "sent"})
    app.emit("user.joined", {"who": ADA} | more)
    app.emit("user.joined", {"who": BOB})
    cloud.advance("2h")
    erased(app, cloud)
    assert sorted(map(str, (run.output for run in app.runs.list("mail")))) == [
        "erased",
        str({"email": BOB, "status": "sent"}),
    ]


@pytest.mark.parametrize(
    ("payload", "copy"),
    [
        ({"who": 42}, dict),
        ({"who": 42, "name": "李"}, lambda it: it["name"]),
        ({"who": 42, "name": "123"}, lambda it: it["name"]),
    ],
)
def test_a_copy_of_short_values_goes_too(app, cloud, payload, copy):
    mailing(app, copy)
    for each in (payload, other := {"who": 43, "name": "王"}):
        app.emit("user.joined", each)
    cloud.advance("2h")
    erased(app, cloud, 42)
    assert sorted(str(run.output) for run in app.runs.list("mail")) == sorted(["erased", str(copy(other))])


def test_an_instances_id_starts_afresh_while_a_run_of_its_erased_past_is_live(app, cloud):
    account = app.machine("account", initial="a", states={"a": {"on": {"GO": "a"}}}, data=Person)
    app.workflow("w", on="account.a")(lambda step, event: step.sleep("nap", "1h") or event.payload)
    account.create("1")
    account.send("1", "GO", data={"who": ADA})
    account.erase("1")
    cloud.drain()
    assert (account.create("1"), account.history("1")) == (True, [])
    account.send("1", "GO", data={"who": BOB})
    cloud.advance("2h")
    account.erase("1")
    cloud.drain()
    assert traces_of(cloud, ADA) == []


def test_data_that_a_matching_transition_shows_is_not_emitted_again(app, cloud):
    states = {"a": {"on": {"GO": "a"}, "after": {"1h": "GO"}}}
    account = app.machine("account", initial="a", states=states, data=Person)
    account.create("1", data={"who": ADA})
    account.send("1", "GO")
    app.erase("account.*", match={"data": {"who": ADA}})
    cloud.advance("2h")
    assert (traces_of(cloud, ADA), len(account.history("1"))) == ([], 3)


@pytest.mark.parametrize("has_ended", [False, True])
def test_events_that_have_expired_neither_hide_a_copy_nor_condemn_anothers_data(app, local_cloud, has_ended):
    cloud = local_cloud(app, parameters={"RetentionDays": "1"})
    account = app.machine("account", initial="a", states={"a": {"on": {"GO": "a"}}}, data=Person)

    @app.workflow("w")
    def body(step, _):
        for id_ in "12":
            step.send("s", account, id_, "GO", data=step.wait_for_event("w", "user.joined").payload)
        step.sleep("nap", "2d" if has_ended else "54h")

    body.trigger()
    for id_, who in [("1", ADA), ("2", BOB)]:
        account.create(id_)
        app.emit("user.joined", {"who": who})
    cloud.advance("49h")
    for _ in range(6):
        cloud.invoke("sweeper", {})
        cloud.advance("61m" if has_ended else "50m")
    cloud.advance("2h")
    erased(app, cloud)
    assert (traces_of(cloud, ADA), account.get("2").data.who) == ([], BOB)
