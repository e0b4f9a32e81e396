"""Tags: where a run's come from, and finding runs by them."""

import asyncio
import enum

import pytest
from pydantic import BaseModel

from crux_cloud import App, Batch, ConfigError, Debounce
from tests.support import answer_lost, failing, items, traces_of


def ids(app, *args, **tags):
    return [run.id for run in app.runs.list(*args, tags=tags)]


def by_customer(event):
    return {"customer": event.payload["customer"]}


def test_runs_are_found_at_once_by_all_of_some_tags_and_with_a_workflow_and_a_status(app, cloud):
    bill = app.workflow("bill", on="invoice.due", tags=by_customer)(lambda step, _: None)
    nap = app.workflow("nap")(lambda step, _: step.sleep("nap", "1h"))
    (first,) = app.emit("invoice.due", {"customer": "c7"}).run_ids
    second = bill.trigger({"total": 5}, tags={"customer": "c7", "shop": 12})
    third = nap.trigger(tags={"customer": "c7", "shop": "12"}, delay="1s")
    nap.trigger(tags={"customer": "c70"})

    assert (ids(app, customer="c7"), second.tags) == ([third.id, second.id, first], {"customer": "c7", "shop": "12"})
    cloud.advance("1m")
    assert ids(app, customer="c7", shop=12) == [third.id, second.id]
    assert (ids(app, "bill", customer="c7"), ids(app, None, "waiting", customer="c7")) == (
        [second.id, first],
        [third.id],
    )
    assert (ids(app, customer="C7"), len(ids(app))) == ([], 4)
    assert [run.status for run in app.runs.list("bill")] == ["completed"] * 2


def test_a_long_list_comes_whole_and_in_order(app, cloud):
    run = app.workflow("w")(lambda step, _: None)
    started = [run.trigger(tags={"all": 1, "half": number % 2, "third": number % 3}).id for number in range(320)]
    assert ids(app, all=1) == started[::-1]
    assert ids(app, all=1, half=0, third=0) == started[::6][::-1]


def test_children_and_successors_inherit_them_and_their_own_win(app, cloud):
    @app.workflow("child", tags=lambda given: {"page": given["page"], "kind": "own"})
    def child(step, given):
        return step.continue_as_new({"page": 2}) if given["page"] == 1 else None

    @app.workflow("parent")
    async def parent(step, _):
        await step.invoke("c", child, {"page": 1}, tags={"kind": "given", "shop": "b"})

    parent.trigger(tags={"customer": "c7", "shop": "a", "page": 0})
    cloud.drain()
    assert [run.tags for run in app.runs.list(tags={"customer": "c7"})] == [
        {"customer": "c7", "shop": "b", "page": "2", "kind": "own"},
        {"customer": "c7", "shop": "b", "page": "1", "kind": "given"},
        {"customer": "c7", "shop": "a", "page": "0"},
    ]


def test_a_successor_whose_input_is_not_the_functions_kind_keeps_its_tags(app, cloud):
    app.workflow("w", on="e", tags=by_customer)(lambda step, it: it if it == 2 else step.continue_as_new(2))
    app.emit("e", {"customer": "c7"})
    cloud.drain()
    assert [(run.status, run.output) for run in app.runs.list(tags={"customer": "c7"})] == [
        ("completed", 2),
        ("completed", None),
    ]


class Invoice(BaseModel):
    customer: int


class Plan(str, enum.Enum):  # noqa: UP042 - This older kind shows its class's name as text.
    PRO = "pro"


def test_the_function_gets_the_typed_input_and_may_be_async(app, cloud):
    async def tags(event):
        await asyncio.sleep(0)
        return {"customer": event.payload.customer, "plan": Plan.PRO}

    app.workflow("w", on=app.signal("e", Invoice), tags=tags)(lambda step, _: None)

    async def emit():
        app.emit("e", {"customer": 7})

    app.workflow("emitter")(lambda step, _: step.run("emit", emit)).trigger()
    cloud.drain()
    assert [run.tags for run in app.runs.list(tags={"customer": 7})] == [{"customer": "7", "plan": "pro"}]


@pytest.mark.parametrize("fault", [lambda _: {}["customer"], lambda _: {"customer": None}, lambda _: "c7"])
def test_a_function_that_fails_loses_no_event_and_its_run_can_be_retried(app, cloud, fault):
    function, bodies = [fault], []
    app.workflow("w", on="e", tags=lambda event: function[0](event))(lambda step, _: step.run("s", bodies.append, 1))
    receipt = app.emit("e", {"customer": "c7"})
    cloud.drain()
    run = app.runs.get(receipt.run_ids[0])
    assert (app.events.get(receipt.id).payload, run.status, run.error.is_bug, bodies) == (
        {"customer": "c7"},
        "failed",
        True,
        [],
    )

    function[0] = by_customer
    app.runs.retry(run.id)
    cloud.drain()
    assert (ids(app, None, "completed", customer="c7"), bodies) == ([run.id], [1])


def test_a_worker_replaces_an_inherited_tag_in_the_index_even_if_its_answer_is_lost(app, cloud):
    calls = []

    def fails_at_first(_):
        calls.append(1)
        return {"shop": ["b", None][len(calls) == 1], "kind": "own"}

    child = app.workflow("child", tags=fails_at_first)(lambda step, _: None)
    parent = app.workflow("parent")(lambda step, _: step.invoke("c", child, tags={"kind": "given"}))
    run = parent.trigger(tags={"shop": "a"})
    with failing(cloud, "TransactWriteItems", answer_lost, times=3):
        cloud.advance("1m")
    assert (ids(app, shop="a"), len(ids(app, "child", "completed", shop="b", kind="given"))) == ([run.id], 1)
    assert len(items(cloud, "tag")) == 3


def test_an_emitter_whose_code_lacks_the_function_leaves_it_to_the_stack(app, cloud):
    app.workflow("w", on="e", tags=by_customer)(lambda step, _: None)
    older, oldest = App("older"), App("oldest")
    older.workflow("w", on="e")(lambda step, _: None)
    for emitter in (older, oldest):
        emitter.emit("e", {"customer": "c7"})
    cloud.drain()
    assert len(ids(app, customer="c7")) == 2


def test_an_event_whose_runs_have_too_many_tags_for_one_transaction_is_stored(app, cloud):
    for number in range(20):
        app.workflow(f"w{number}", on="e", tags=lambda _: dict.fromkeys("abcdefghij", 1))(lambda step, _: None)
    assert app.emit("e").triggered == 20
    cloud.drain()
    assert len(ids(app, a=1, j=1)) == 20


def test_a_bundles_run_is_tagged_once_it_has_its_events(app, cloud):
    def key(event):
        return event.payload["customer"]

    app.workflow("b", on="e", batch=Batch(2, "1m", key=key), tags=lambda events: by_customer(events[0]))(lambda s, _: 1)
    app.workflow("d", on="e", debounce=Debounce("1m", key=key), tags=by_customer)(lambda step, _: 1)
    app.emit("e", {"customer": 7})
    cloud.advance("2m")
    assert sorted(run.workflow for run in app.runs.list(status="completed", tags={"customer": 7})) == ["b", "d"]


def test_a_whole_number_is_a_key_too(app, cloud):
    limit = app.limit("l", concurrency=1).per(lambda given: given)
    run = app.workflow("w", key=lambda given: given, limit=limit)(lambda step, _: step.sleep("nap", "1h"))
    runs = [run.trigger(given) for given in (7, "7", True)]
    cloud.drain()
    assert [app.runs.get(run.id).status for run in runs] == ["waiting", "skipped", "failed"]


BAD = {
    "type list": ["customer"],
    "there are 11": dict.fromkeys("abcdefghijk", "x"),
    "'a' is of type NoneType": {"a": None},
    "'a' is of type bool": {"a": True},
    "'a' is of type float": {"a": 1.5},
    "'a' is empty": {"a": ""},
    "'a' has 201 characters": {"a": "x" * 201},
    "surrogate": {"a": "\ud83d"},
    "is of type int": {1: "a"},
    "has ':'": {"a:b": "c"},
    "control": {"a\n": "b"},
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_tags_are_refused_with_the_cause_before_anything_is_written(app, cloud, cause):
    run, client = app.workflow("w")(lambda step, _: None), cloud.client()
    for use in (
        lambda tags: run.trigger("x" * 70_000, tags=tags),
        lambda tags: app.runs.list(tags=tags),
        lambda tags: client.trigger("w", tags=tags),
    ):
        with pytest.raises(ConfigError, match=cause) as refusal:
            use(BAD[cause])
        assert refusal.value.code == "invalid_tags"
    assert (items(cloud, "run"), traces_of(cloud, "xxx")) == ([], [])


def test_a_child_with_too_many_tags_is_not_started(app, cloud):
    child = app.workflow("child")(lambda step, _: None)
    parent = app.workflow("parent")(lambda step, _: step.invoke("c", child, tags={"k": 1}))
    run = parent.trigger(tags=dict.fromkeys("abcdefghij", 1))
    cloud.drain()
    assert ("there are 11" in app.runs.get(run.id).error.message, ids(app, "child")) == (True, [])


ODD = ["a,b:c=d&e+f %41", "می\u200cشیم", "山田 太郎", "line\nbreak", "😀" * 200]


@pytest.mark.parametrize("value", ODD)
def test_any_text_is_a_value_over_http_too(app, cloud, value):
    app.workflow("w")(lambda step, _: None)
    client, tags = cloud.client(), {"customer": value, "shop": "7"}
    run = client.trigger("w", tags=tags)
    client.trigger("w", tags={"customer": value[1:], "shop": 7})
    assert (run.tags, [each.id for each in client.runs.list(tags=tags)], ids(app, **tags)) == (tags, [run.id], [run.id])


def test_the_routes_take_tag_parameters(app, cloud):
    app.workflow("w")(lambda step, _: None)
    run = cloud.http("POST", "/workflows/w/runs?tag=customer:c7&tag=url:https://x").json()
    assert run["tags"] == {"customer": "c7", "url": "https://x"}
    assert [each["id"] for each in cloud.http("GET", "/runs?tag=customer:c7").json()["runs"]] == [run["id"]]
    for query in ("tag=customer", "tag=", "tag=a:1&tag=a:2", "tag=a:%ff"):
        answer = cloud.http("GET", f"/runs?{query}")
        assert (answer.status_code, answer.json()["code"]) == (400, "invalid_tags")


def test_retention_removes_tags_and_links(app, local_cloud):
    waiter = app.workflow("waiter")(lambda step, _: step.wait_for_event("w", "e", since=began))
    app.workflow("w", on="e", tags=by_customer)(lambda step, _: step.run("s", lambda: waiter.trigger().id))
    cloud = local_cloud(app, parameters={"RetentionDays": "1"})
    began = cloud.now
    app.emit("e", {"customer": "c7"})
    cloud.drain()
    assert (len(items(cloud, "tag")), len(items(cloud, "link"))) == (1, 2)
    cloud.advance("25h")
    for _ in range(4):
        cloud.invoke("sweeper", {})
        cloud.advance("61m")
    assert items(cloud, "tag") + items(cloud, "link") + items(cloud, "run") == []
