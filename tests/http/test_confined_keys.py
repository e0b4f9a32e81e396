"""A key with a tag neither sees nor changes another tenant's runs, and all that comes of it has the tag."""

import contextvars
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial

import pytest

from crux_cloud import Batch, ConfigError, CruxError, Debounce, NonRetryableError, RunError
from crux_cloud._workflows.reading import listing
from crux_cloud.lambdas.api import _confinement
from crux_cloud.lambdas.api._handler import _OPEN, ROUTES
from tests.support import items, parse_events

ACME, GLOBEX = {"tenant": "acme"}, {"tenant": "globex"}


class Tenant:
    def __init__(self, cloud, **options):
        self.cloud, self.key = cloud, cloud.create_key("**", **options)
        self.client = cloud.client(api_key=self.key)
        self.trigger, self.emit, self.runs = self.client.trigger, self.client.emit, self.client.runs

    def http(self, route, headers=(), **request):
        return self.cloud.http(*route.split(), headers={"X-Api-Key": self.key, **dict(headers)}, **request)


@pytest.fixture
def cloud(app, local_cloud):
    return local_cloud(app, parameters={"Auth": "ApiKey"})


@pytest.fixture
def acme(cloud):
    return Tenant(cloud, grants=["trigger", "runs"], tags=ACME)


@pytest.fixture
def globex(cloud):
    return Tenant(cloud, grants=["trigger", "runs"], tags=GLOBEX)


def wait_for_go(step, _):
    event = step.wait_for_event("go", "go", timeout="1h")
    return event and event.payload


def refuse():
    raise NonRetryableError("globex's secret")


def statuses(app, *ids):
    return [app.runs.get(id).status for id in ids]


# By id


@pytest.mark.parametrize("route", [route for route in ROUTES if "/runs/{id}" in route])
def test_another_tenants_run_gets_the_same_response_as_none(app, cloud, acme, globex, route):
    workflow = app.workflow("w")(wait_for_go)
    narrow = Tenant(cloud, grants=["runs"], tags=ACME)
    narrow.key = cloud.create_key("other", grants=["runs"], tags=ACME)
    others = [globex.trigger("w").id, workflow.trigger().id, workflow.trigger(tags=GLOBEX).id]
    cloud.drain()
    before = items(cloud)

    def response(caller, run_id):
        answer = caller.http(route.format(id=run_id))
        return answer.status_code, dict(answer.headers), answer.text.replace(run_id, "ID")

    for caller in (acme, narrow):
        assert [response(caller, run_id) for run_id in others] == [response(caller, "0" * 32)] * 3
    assert (response(acme, others[0])[0], items(cloud)) == (404, before)


def test_a_key_reads_follows_retries_and_cancels_the_runs_with_its_tag_whoever_started_them(app, cloud, acme):
    tries = iter([refuse, refuse, str, str])
    workflow = app.workflow("w")(lambda step, _: [step.run("s", lambda: next(tries)()), wait_for_go(step, _)])
    ids = [acme.trigger("w").id, workflow.trigger(tags=ACME).id]
    cloud.drain()
    for run_id in ids:
        assert acme.runs.get(run_id).error.cause_message == "globex's secret"
        acme.runs.retry(run_id)
        cloud.drain()
        assert acme.runs.cancel(run_id) == 1
        assert [update.value.status for update in acme.runs.follow(run_id)] == ["cancelled"]
        assert cloud.http("GET", acme.runs.share(run_id)).status_code == 200


# Listing


def test_a_list_has_only_the_keys_runs_whatever_its_filters_and_cursor(app, cloud, acme, globex):
    workflow = app.workflow("w")(wait_for_go)
    own = acme.trigger("w", tags={"order": 7}).id
    other = globex.trigger("w", tags={"order": 7}).id
    workflow.trigger(tags={"order": 7})

    for query in ("", "workflow=w", "status=queued", "tag=order:7", "tag=tenant:acme", f"before={other}"):
        page = acme.http(f"GET /runs?{query}").json()
        assert ([run["id"] for run in page["runs"]], page["next"]) == ([own], None)
    refusals = [acme.http(f"GET /runs?tag=tenant:{name}") for name in ("globex", "nobody")]
    assert {(each.status_code, each.text) for each in refusals} == {(403, refusals[0].text)}


def test_a_short_pages_cursor_is_never_another_tenants_run(app, cloud, monkeypatch):
    monkeypatch.setattr(listing, "_EXAMINED_FOR_A_PAGE", 1)
    workflow = app.workflow("w")(wait_for_go)
    user = Tenant(cloud, grants=["runs"], tags=ACME | {"user": 7})
    own = workflow.trigger(tags=ACME | {"user": 7}).id
    for tags in (GLOBEX | {"user": 7, "order": 1}, ACME | {"user": 8}):
        workflow.trigger(tags=tags)

    assert user.http("GET /runs?tag=order:1").json() == {"runs": [], "next": own}


# Idempotency keys


def test_each_confinement_has_idempotency_keys_of_its_own(app, cloud, acme, globex):
    app.workflow("w")(wait_for_go)
    callers = [acme, globex, Tenant(cloud, grants=["trigger", "runs"])]
    same_tenant = Tenant(cloud, grants=["trigger", "runs"], tags=ACME)
    cloudevent = {"specversion": "1.0", "id": "1", "source": "s", "type": "e"}
    key = {"Idempotency-Key": "k"}

    def responses(caller, data):
        return [
            caller.http("POST /workflows/w/runs", key, json=data).status_code,
            caller.http("POST /events/e", key, json=data).status_code,
            caller.http("POST /events", json=[{"name": "f", "payload": data, "idempotency_key": "k"}]).json()[0][
                "status"
            ],
            caller.http("POST /events", json=cloudevent | {"data": data}).status_code,
        ]

    assert [responses(caller, number) for number, caller in enumerate(callers)] == [[202] * 4] * 3
    assert (responses(same_tenant, 0), responses(same_tenant, 1)) == ([200] * 4, [409, 409, 409, 200])


def test_a_confined_runs_steps_have_its_idempotency_keys(app, cloud, acme, globex):
    inner = app.workflow("inner")(lambda step, _: None)
    app.workflow("w")(lambda step, _: step.run("start", lambda: inner.trigger(idempotency_key="k").tags))
    ids = [each.trigger("w").id for each in (acme, globex)]
    cloud.drain()
    assert [app.runs.wait(id) for id in ids] == [ACME, GLOBEX]


# Threads


@pytest.fixture
def pool():
    """This pool's thread is older than any run, as that of a module's own pool may be."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("call", ["emit", "trigger", "put", "send"])
def test_a_thread_that_lacks_a_confined_steps_context_is_refused(app, cloud, acme, order, pool, call):
    other = app.workflow("other")(lambda step, _: None)
    calls = {
        "emit": partial(app.emit, "go"),
        "trigger": other.trigger,
        "put": partial(app.schedules.put, "daily", other, cron="0 6 * * *"),
        "send": partial(order.send, "o1", "PAY"),
    }
    app.workflow("w")(lambda step, _: step.run("try", lambda: pool.submit(calls[call]).exception().code))
    order.create("o1")
    run = acme.trigger("w")
    cloud.drain()

    assert app.runs.get(run.id).output == "no_context"
    assert [*app.runs.list("other"), *app.schedules.list(), *app.events.list("go"), order.get("o1").state] == ["new"]
    pool.submit(calls[call]).result()  # The step is over, so the thread's work is the app's own again.


@pytest.mark.parametrize("copies_context", [True, False])
def test_a_subscribers_thread_reaches_no_other_tenant(app, cloud, globex, pool, copies_context):
    @app.subscriber("relay", on="asked")
    def relay(_event):
        call = partial(app.emit, "go", "for acme")
        pool.submit(partial(contextvars.copy_context().run, call) if copies_context else call).exception()

    app.workflow("w")(wait_for_go)
    acme = Tenant(cloud, grants=["emit", "trigger"], tags=ACME)
    runs = [acme.trigger("w").id, globex.trigger("w").id]
    cloud.drain()
    acme.emit("asked")
    cloud.drain()
    assert statuses(app, *runs) == ["completed" if copies_context else "waiting", "waiting"]


def test_a_thread_that_outlasts_its_confined_step_is_refused(app, cloud, acme):
    has_ended, late = threading.Event(), []
    with ThreadPoolExecutor(1) as pool:

        def leave_behind():
            late.append(pool.submit(lambda: has_ended.wait(30) and app.emit("go")))

        app.workflow("w")(lambda step, _: step.run("leave", leave_behind))
        acme.trigger("w")
        cloud.drain()
        has_ended.set()
    with pytest.raises(ConfigError, match="copy_context"):
        late[0].result()


def test_the_thread_of_a_step_that_isnt_confined_needs_no_context(app, cloud, pool):
    workflow = app.workflow("w")(lambda step, _: step.run("emit", lambda: pool.submit(app.emit, "go").result().name))
    run = workflow.trigger()
    cloud.drain()
    assert app.runs.get(run.id).output == "go"


# Tags


def test_all_that_comes_of_a_keys_event_has_its_tag(app, cloud, acme):
    order = app.machine("order", initial="new", states={"new": {"on": {"PAY": "paid"}}, "paid": {}})
    order.create("1")
    child = app.workflow("child")(lambda step, again: step.continue_as_new(False) if again else None)
    started = app.workflow("started")(lambda step, _: step.run("fail", refuse))
    app.subscriber("echo", on="placed")(lambda _: app.emit("echoed"))
    for name in ("emitted", "inside", "echoed", "order.paid", "crux.run.failed"):
        app.workflow(f"on-{name}", on=name)(lambda step, _: None)

    @app.workflow("w", on="placed", tags=lambda _: {"order": 7})
    def body(step, _):
        step.invoke("child", child, True)
        step.emit("emit", "emitted")
        step.send("send", order, "1", "PAY")
        step.run("others", lambda: [app.emit("inside").id, started.trigger().id])

    acme.emit("placed")
    cloud.drain()

    runs = list(app.runs.list())
    assert [run.tags["tenant"] for run in runs] == ["acme"] * 9
    assert [run.id for run in acme.runs.list()] == [run.id for run in runs]


def test_a_workflow_that_the_emitter_did_not_know_or_a_replay_starts_has_the_tag_too(app, cloud, acme):
    acme.emit("placed")
    app.workflow("late", on="placed")(lambda step, _: None)
    cloud.drain()
    app.events.replay("placed", to="late", since=cloud.now - timedelta(hours=1))
    cloud.advance("1m")
    assert [run.tags for run in app.runs.list("late")] == [ACME, ACME]


def test_a_schedule_that_a_confined_run_puts_is_confined_too(app, cloud, acme, globex):
    app.workflow("report", tags=lambda tenant: {"tenant": tenant})(lambda step, _: step.emit("tell", "go").woken)
    app.workflow("waiting")(wait_for_go)
    put = partial(app.schedules.put, workflow="report", cron="*/2 * * * *")
    app.workflow("put", retries=0)(lambda step, given: step.run("put", lambda: put(**given).id))
    waiting = globex.trigger("waiting")
    acme.trigger("put", {"id": "own", "input": "acme"})
    acme.trigger("put", {"id": "by its input", "input": "globex"})
    refused = acme.trigger("put", {"id": "by its tags", "input": "acme", "tags": GLOBEX})
    cloud.advance("3m")

    assert "confined to another value" in app.runs.get(refused.id).error.message
    assert {each.id: each.tags for each in app.schedules.list()} == {"own": ACME, "by its input": ACME}
    runs = {run.input: (run.status, run.tags) for run in app.runs.list("report")}
    assert runs == {"acme": ("completed", ACME), "globex": ("failed", ACME)}
    assert statuses(app, waiting.id) == ["waiting"]


def test_a_key_cannot_give_its_tag_another_value(app, cloud, acme):
    app.workflow("w")(wait_for_go)
    with pytest.raises(CruxError, match="confined to another value of the tag 'tenant'") as refusal:
        acme.trigger("w", tags=GLOBEX)
    with pytest.raises(ConfigError, match="there are 11"):
        acme.trigger("w", tags={f"t{number}": number for number in range(10)})
    assert (refusal.value.code, items(cloud, "run")) == ("forbidden", [])
    assert acme.trigger("w", tags=ACME | {"order": 7}).tags == ACME | {"order": "7"}


def test_a_run_whose_tags_function_names_another_tenant_fails_before_its_body(app, cloud, acme, globex):
    called = []
    app.workflow("on", on="e", tags=lambda event: {"tenant": event.payload})(
        lambda _, event: called.append(event.payload)
    )
    app.workflow("w", tags=lambda name: {"tenant": name})(lambda _, name: called.append(name))
    ids = [*acme.emit("e", "globex").run_ids, acme.trigger("w", "globex").id, acme.trigger("w", "globex", delay=1).id]
    acme.emit("e", "acme")
    cloud.advance("1m")

    for run in map(acme.runs.get, ids):
        assert (run.status, run.tags) == ("failed", ACME)
        assert "confined to another value of 'tenant'" in run.error.message
    assert (called, list(globex.runs.list())) == (["acme"], [])


@pytest.mark.parametrize("how", ["given to a child", "a child's own", "a successor's own", "given in a step"])
def test_no_other_run_is_moved_to_another_tenant(app, cloud, acme, how):
    called = []
    plain = app.workflow("plain")(lambda *_: called.append(1))

    @app.workflow("w", tags=lambda name: {"tenant": name})
    def body(step, name):
        if name == "globex":
            called.append(1)
        elif how == "given to a child":
            step.invoke("child", plain, tags=GLOBEX)
        elif how == "a child's own":
            step.invoke("child", body, "globex")
        elif how == "a successor's own":
            step.continue_as_new("globex")
        else:
            step.run("start", lambda: plain.trigger(tags=GLOBEX).id, retries=0)

    acme.trigger("w", "acme")
    cloud.drain()

    assert (called, {run.tags["tenant"] for run in app.runs.list()}) == ([], {"acme"})
    assert "confined to another value of 'tenant'" in next(app.runs.list(status="failed")).error.message


def test_a_maps_children_stay_with_the_keys_tenant(app, cloud, acme):
    child = app.workflow("child", tags=lambda name: {"tenant": name})(lambda _, name: name)

    @app.workflow("w")
    def body(step, names):
        return [isinstance(each, str) for each in step.map("each", child, names, return_exceptions=True)]

    by_the_key, by_the_app = acme.trigger("w", ["acme", "globex"]), body.trigger(["acme", "globex"])
    cloud.drain()

    assert [app.runs.wait(run.id) for run in (by_the_key, by_the_app)] == [[True, False], [True, True]]
    of_the_app, *of_the_key = sorted(acme.runs.list("child"), key=lambda run: run.parent_id or "")
    assert [run.parent_id for run in (of_the_app, *of_the_key)] == [None, by_the_key.id, by_the_key.id]
    assert acme.http(f"POST /runs/{of_the_app.id}/cancel").status_code == 403


# Waits


@pytest.mark.parametrize("is_armed_first", [True, False])
def test_a_keys_event_ends_only_the_waits_of_runs_with_its_tag(app, cloud, acme, globex, is_armed_first):
    workflow = app.workflow("w")(wait_for_go)
    own = [acme.trigger("w").id, workflow.trigger(tags=ACME).id]
    others = [globex.trigger("w").id, workflow.trigger(tags=GLOBEX).id, workflow.trigger().id]
    if is_armed_first:
        cloud.drain()

    receipt = acme.emit("go", "acme's")
    cloud.advance("5m")
    assert (receipt.woken, statuses(app, *others)) == (2 * is_armed_first, ["waiting"] * 3)
    app.emit("go", "the app's")
    cloud.drain()
    assert [app.runs.wait(id) for id in own + others] == ["acme's"] * 2 + ["the app's"] * 3


def test_a_receipt_is_the_same_whatever_other_tenants_wait_for_and_emit(app, cloud, acme, globex):
    app.workflow("w")(wait_for_go)

    def counts(meanwhile):
        acme.trigger("w")
        cloud.drain()
        meanwhile()
        receipt = acme.emit("go")
        cloud.drain()
        return receipt.woken, receipt.deferred, receipt.triggered, receipt.run_ids

    alone = counts(lambda: None)
    globex.trigger("w")
    assert counts(lambda: None) == counts(lambda: globex.emit("go")) == alone


def test_an_operator_is_told_why_a_keys_event_has_not_ended_a_wait(app, cloud, acme, operator):
    run = app.workflow("w")(wait_for_go).trigger()
    acme.emit("go")
    cloud.drain()
    assert "confined API key" in operator.run(run.id)["waiting_on"][0]["recent_events"][0]["reason"]


def test_a_subscribers_middleware_is_given_the_tags_of_a_keys_event(app, cloud, acme):
    seen = []

    @app.middleware
    def note(attempt):
        seen.append(dict(attempt.tags))
        yield

    app.subscriber("s", on="e")(lambda _: None)
    acme.emit("e")
    cloud.drain()
    assert seen == [ACME]


def test_a_keys_event_cancels_only_runs_with_its_tag(app, cloud, acme, globex):
    workflow = app.workflow("w", cancel_on=lambda _: "stop")(wait_for_go)
    ids = [acme.trigger("w").id, globex.trigger("w").id, workflow.trigger().id]
    cloud.drain()
    acme.emit("stop")
    cloud.advance("5m")
    assert statuses(app, *ids) == ["cancelled", "waiting", "waiting"]


@pytest.mark.parametrize("name", ["go", "echoed"])
def test_a_confined_run_does_not_hear_a_run_that_the_app_started_for_another_tenant(app, cloud, acme, name):
    app.workflow("w")(lambda step, _: step.wait_for_event("wait", name).payload)
    teller = app.workflow("teller")(lambda step, text: step.emit("tell", "go", text))
    app.subscriber("echo", on="go")(lambda event: app.emit("echoed", event.payload))
    run = acme.trigger("w")
    for tags in (None, GLOBEX, ACME):
        if tags:
            teller.trigger(tags["tenant"], tags=tags)
        cloud.drain()
    assert app.runs.wait(run.id) == "acme"


# key=, batches and debounces


@pytest.mark.parametrize(
    ("on_conflict", "of_the_two"),
    [("skip", ["waiting", "skipped"]), ("replace", ["cancelled", "waiting"]), ("queue", ["waiting", "waiting"])],
)
def test_runs_conflict_over_a_key_only_within_a_confinement(app, cloud, acme, globex, on_conflict, of_the_two):
    workflow = app.workflow("w", key=lambda _: "k", on_conflict=on_conflict)(wait_for_go)
    others = [workflow.trigger().id, globex.trigger("w").id]
    cloud.drain()
    first = acme.trigger("w").id
    cloud.drain()
    assert {wait.kind for id in (first, *others) for wait in app.runs.get(id).waiting_on} == {"event"}

    second = acme.trigger("w").id
    cloud.drain()
    assert statuses(app, *others, first, second) == ["waiting", "waiting", *of_the_two]
    assert ([wait.kind for wait in app.runs.get(second).waiting_on] == ["key"]) == (on_conflict == "queue")


@pytest.mark.parametrize("on_conflict", ["skip", "queue"])
def test_each_message_of_a_chat_is_handled_once_and_by_its_own_tenant(app, cloud, acme, globex, on_conflict):
    @app.workflow("chat", on="said", key=lambda _: "room", on_conflict=on_conflict)
    def chat(step, first):
        second = step.wait_for_event("next", "said", timeout="1m")
        return [first.payload, *([second.payload] if second else [])]

    for number in range(3):
        for name, emitter in (("a", acme), ("g", globex), ("app", app)):
            emitter.emit("said", f"{name}{number}")
        if number == 0:
            cloud.drain()
    cloud.advance("10m")

    handled = sorted((run.tags.get("tenant", ""), run.output) for run in app.runs.list(status="completed"))
    assert handled == [
        (tenant, output)
        for tenant, name in (("", "app"), ("acme", "a"), ("globex", "g"))
        for output in ([f"{name}0", f"{name}1"], [f"{name}2"])
    ]


@pytest.mark.parametrize("is_replayed", [False, True])
@pytest.mark.parametrize("option", [{"batch": Batch(10, "1m")}, {"debounce": Debounce("1m")}])
def test_a_bundle_has_the_events_of_one_confinement(app, cloud, acme, globex, option, is_replayed):
    def emit():
        for name, emitter in [("acme", acme), ("globex", globex), ("", app)] * 2:
            emitter.emit("e", name)

    if is_replayed:
        emit()
        cloud.drain()
    app.workflow("w", on="e", **option)(
        lambda _, given: [event.payload for event in (given if isinstance(given, list) else [given])]
    )
    app.events.replay("e", to="w", since=cloud.now - timedelta(hours=1)) if is_replayed else emit()
    cloud.advance("10m")

    outputs = sorted((run.tags.get("tenant", ""), run.output) for run in app.runs.list("w", "completed"))
    assert outputs == [(name, [name] * (2 if "batch" in option else 1)) for name in ("", "acme", "globex")]


# Runs that the app started with the key's tag, and that have to do with other tenants'


def test_a_key_neither_names_nor_cancels_the_other_tenants_in_a_runs_family(app, cloud, acme):
    child = app.workflow("child")(lambda step, fails: step.run("s", refuse) if fails else wait_for_go(step, None))
    app.workflow("on", on="told")(lambda *_: None)

    @app.workflow("parent")
    def parent(step, _):
        step.emit("tell", "told")
        with suppress(RunError):
            step.invoke("failing", child, True, tags=GLOBEX)
        step.all("both", [lambda step, tags=tags: step.invoke("c", child, False, tags=tags) for tags in (ACME, GLOBEX)])

    parent.trigger(tags=ACME), parent.trigger()
    cloud.drain()
    before = list(app.runs.list())
    own = [run.id for run in before if run.tags == ACME]

    shown = "".join(acme.http(f"GET /runs/{id}").text for id in own)
    assert (len(own), [run.id for run in before if run.id in shown], "secret" in shown) == (3, own, False)
    for id in own:
        for verb in ("cancel", "retry"):
            refusal = acme.http(f"POST /runs/{id}/{verb}")
            assert (refusal.status_code, "not this key's alone" in refusal.text) == (403, True)
    assert list(app.runs.list()) == before


def test_a_key_is_not_shown_the_output_of_a_child_that_is_another_tenants(app, cloud, acme):
    child = app.workflow("child", tags=lambda tenant: {"tenant": tenant})(lambda step, tenant: f"{tenant}'s total")

    @app.workflow("parent")
    def parent(step, _):
        step.invoke("own", child, "acme")
        step.invoke("other", child, "globex")
        step.map("both", child, ["acme", "globex"])

    run = parent.trigger(tags=ACME)
    cloud.drain()

    assert [step.result for step in acme.runs.get(run.id).steps] == ["acme's total", None, None]


def test_a_family_that_is_too_large_to_check_is_refused(app, cloud, acme, monkeypatch):
    monkeypatch.setattr(_confinement, "_LARGEST_FAMILY", 1)
    child = app.workflow("child")(wait_for_go)
    parent = app.workflow("parent")(lambda step, _: step.invoke("c", child))
    by_the_app, by_the_key = parent.trigger(tags=ACME), acme.trigger("parent")
    cloud.drain()
    with pytest.raises(CruxError, match="too many to check"):
        acme.runs.cancel(by_the_app.id)
    assert acme.runs.cancel(by_the_key.id) == 2


def test_a_key_learns_nothing_of_the_rival_of_a_run_that_the_app_started(app, cloud, acme):
    workflow = app.workflow("w", key=lambda _: "k")(
        lambda step, fails: step.run("s", refuse) if fails else wait_for_go(step, 0)
    )
    failed = workflow.trigger(True, tags=ACME)
    cloud.drain()
    rival, skipped = workflow.trigger(False, tags=GLOBEX), workflow.trigger(False, tags=ACME)
    cloud.drain()

    refusal = acme.http(f"POST /runs/{failed.id}/retry")
    assert (refusal.status_code, acme.runs.get(skipped.id).error.code) == (403, "key_held")
    assert rival.id not in refusal.text + acme.http(f"GET /runs/{skipped.id}").text


def test_following_ends_where_a_chain_goes_on_to_another_tenant(app, cloud, acme):
    @app.workflow("rounds", tags=lambda names: {"tenant": names[0]})
    def rounds(step, names):
        step.progress(names[0])
        return step.continue_as_new(names[1:]) if names[1:] else "globex's output"

    first = rounds.trigger(["acme", "acme", "globex"]).id
    cloud.drain()
    last = next(app.runs.list(tags=GLOBEX)).id

    page = acme.http(f"GET /runs/{first}/updates")
    link = cloud.http("GET", acme.runs.share(first))
    assert [update["kind"] for update in page.json()["updates"]] == ["progress", "progress", "end"]
    assert [event["event"] for event in parse_events(link.text)] == ["progress", "progress", "end"]
    assert [text for text in ("globex", last) if text in page.text + link.text] == []
    refusals = [acme.http(f"GET /runs/{first}/updates?after={id}.0.") for id in (last, "f" * 32)]
    assert {(each.status_code, each.text) for each in refusals} == {(400, refusals[0].text)}
    assert "globex's output" in cloud.http("GET", app.runs.share(first)).text


# Machines, erasure and release 0.2


def test_a_confined_key_cannot_use_machines(cloud, acme, order):
    with pytest.raises(ConfigError, match="instances have no tags"):
        cloud.create_key("**", grants=["machines"], tags=ACME)
    routes = [route.format(name="order", id="1") for route in ROUTES if "/machines/" in route]
    assert [acme.http(route).status_code for route in routes] == [403] * 3


@pytest.mark.parametrize("option", [{}, {"batch": Batch(2, "1m")}, {"key": lambda _: "k", "on_conflict": "queue"}])
def test_an_erasure_by_tag_leaves_the_tags_value_only_in_the_key(app, cloud, acme, globex, option):
    app.workflow("w", on="e", **option)(lambda step, _: step.emit("tell", "told", "of acme").name)
    acme.emit("e", "of acme", idempotency_key="k")
    cloud.advance("2m")
    app.runs.erase(tags=ACME)
    cloud.advance("1h")
    assert [item["kind"]["S"] for item in items(cloud) if "acme" in str(item)] == ["api-key"]


@pytest.mark.parametrize("cancel", [True, False])
@pytest.mark.parametrize("option", [{"batch": Batch(5, "10m")}, {"debounce": Debounce("10m")}], ids=min)
def test_an_erasure_by_tag_takes_a_tenants_events_out_of_an_open_bundle(app, cloud, acme, globex, option, cancel):
    given = []
    app.workflow("w", on="e", **option)(lambda step, events: step.run("note", given.append, str(events)))
    for tenant, payload in [(acme, "acme's first"), (globex, "of globex"), (acme, "acme's second")]:
        tenant.emit("e", payload)
    cloud.drain()
    for _ in range(1 if cancel else 2):  # Without a cancel, the first leaves the run that is collecting them.
        erasure = app.runs.erase(tags=ACME, cancel=cancel)
        cloud.advance("1h")
        assert app.runs.get(erasure.id).status == "completed"

    assert ["of globex" in each for each in given] == [True]
    assert [item["kind"]["S"] for item in items(cloud) if "acme" in str(item)] == ["api-key"]


def test_an_erasure_by_tag_finds_a_tenants_event_that_no_run_has_had(app, cloud, acme, globex):
    receipts = [acme.emit("e", "of acme"), globex.emit("e", "of globex"), app.emit("e", "of the app")]
    cloud.drain()
    app.runs.erase(tags=ACME)
    cloud.advance("1h")

    assert [app.events.get(each.id).payload for each in receipts] == ["erased", "of globex", "of the app"]


def test_release_0_2_can_neither_accept_a_confined_key_nor_read_what_came_of_it(app, cloud, acme):
    app.workflow("w", on="e")(wait_for_go)
    app.workflow("batch", on="e", batch=Batch(2, "1m"))(wait_for_go)
    acme.emit("e", "long enough to be compressed " * 200)

    (key,) = items(cloud, "api-key")
    assert (key["v"]["N"], key["hash"]["S"] == hashlib.sha256(acme.key.encode()).hexdigest()) == ("1", False)
    assert [item["v"]["N"] for kind in ("event", "run", "entry") for item in items(cloud, kind)] == ["7"] * 3


# Read-only keys


def test_a_read_only_key_reads_and_follows_and_nothing_else(app, cloud, order):
    run = app.workflow("w")(wait_for_go).trigger()
    order.create(run.id)
    reader = Tenant(cloud, read_only=True)
    cloud.drain()
    before = items(cloud)

    routes = [route for route, function in ROUTES.items() if function not in _OPEN]
    answers = {
        route: reader.http(route.format(name="order" if "machines" in route else "w", id=run.id)) for route in routes
    }
    allowed = {route for route, answer in answers.items() if answer.status_code == 200}
    assert allowed == {"GET /runs", "GET /runs/{id}", "GET /runs/{id}/updates", "GET /openapi.json"}
    assert all(
        answers[route].status_code == 403 and "read-only" in answers[route].text for route in answers.keys() - allowed
    )
    assert ([each.id for each in reader.runs.list()], items(cloud)) == ([run.id], before)


def test_a_token_is_withheld_even_right_after_another_id(app, cloud, acme):
    app.workflow("w")(lambda step, _: f"{step.run_id}-{step.question('approve').token}")
    run = acme.trigger("w")
    cloud.drain()

    assert Tenant(cloud, read_only=True).runs.get(run.id).output == f"{run.id}-{run.id}-withheld"


def test_a_read_only_key_is_shown_no_token_that_answers_a_question(app, cloud, acme):
    lookalike = f"{'a' * 32}-{'b' * 32}"

    @app.workflow("w")
    def body(step, _):
        question = step.question("approve")
        step.progress([step.run("ask", str, question.url), lookalike])
        step.wait_for_answer("approved", question)

    run = acme.trigger("w")
    reader = Tenant(cloud, read_only=True, tags=ACME)
    cloud.drain()

    url, _ = acme.runs.get(run.id).progress
    seen = reader.http(f"GET /runs/{run.id}").text + reader.http(f"GET /runs/{run.id}/updates").text
    assert (url[-32:] in seen, reader.runs.get(run.id).progress[1]) == (False, lookalike)
    assert cloud.http("POST", reader.runs.get(run.id).progress[0]).status_code == 404
    assert Tenant(cloud, read_only=True, tags=GLOBEX).runs.get(run.id) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"read_only": True, "grants": ["runs"]}, "takes no grants"),
        ({"tags": {}}, "would reach every run"),
        ({"tags": {"tenant": None}}, "is of type NoneType"),
    ],
)
def test_a_key_that_would_not_be_what_was_meant_is_refused(cloud, options, message):
    with pytest.raises(ConfigError, match=message):
        cloud.create_key("**", **options)
    assert items(cloud, "api-key") == []


def test_a_cloud_that_takes_no_keys_makes_none(app, local_cloud):
    with pytest.raises(ConfigError, match="Auth"):
        local_cloud(app).create_key("**")
