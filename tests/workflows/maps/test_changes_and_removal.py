"""Maps across deploys and repairs, and what erasure, retention and export make of them."""

import json

import pytest

from crux_cloud import App, RunError, current_attempt
from crux_cloud.testing import replay
from tests.support import items, traces_of
from tests.workflows.maps.support import Billing, output_of
from tests.workflows.support import Total


def test_items_that_vary_between_replays_never_get_one_anothers_outputs(app, cloud, billing):
    billing.waiting = {0}
    run = billing.start(4)
    cloud.drain()
    billing.items.reverse()
    billing.release(0)
    cloud.drain()
    assert app.runs.get(run).error.code == "code_changed"

    billing.items.reverse()
    app.runs.retry(run)
    assert (output_of(app, cloud, run), set(billing.calls.values())) == ([0, 10, 20, 30], {1})


def test_a_change_far_down_a_long_list_is_noticed(app, cloud, billing):
    billing.waiting = {0}
    run = billing.start(3000, concurrency=1, fail_fast=True)
    cloud.drain()
    billing.failing = {0}
    billing.items[-1] = -1
    billing.release(0)
    cloud.drain()
    assert app.runs.get(run).error.code == "code_changed"


@pytest.mark.parametrize("change", ["items", "child gone", "input type"])
def test_a_map_that_a_deploy_does_not_fit_finishes_on_its_earlier_build(local_cloud, change):
    old, new = App("test"), App("test")
    billing = Billing().declare(old)
    billing.waiting = {0}
    cloud = local_cloud(old)
    run = billing.start(5, concurrency=1)
    cloud.drain()

    if change == "items":
        child = new.workflow("bill")(billing.bill)
        new.workflow("nightly")(lambda step, _: step.map("bill", child, [4, 3, 2, 1, 0]))
    elif change == "input type":

        @new.workflow("bill")
        def child(step, item: Total):
            pass

        new.workflow("nightly")(lambda step, _: step.map("bill", child, [{"cents": 1}]))
    cloud.deploy(new)
    billing.release(0)
    cloud.drain()
    assert new.runs.get(run).output == [0, 10, 20, 30, 40]


def test_after_a_repair_each_item_keeps_its_keys_wherever_it_now_stands(app, cloud, billing):
    run = billing.start(5)
    cloud.drain()
    for changed in ([9, 4, 3, 1, 0, 8], [2, 8, 0]):
        billing.items[:] = changed
        app.runs.retry(run, from_step="bill")
        assert output_of(app, cloud, run) == [item * 10 for item in changed]
    assert billing.calls == {0: 3, 1: 2, 2: 2, 3: 2, 4: 2, 8: 2, 9: 1}
    assert len(set.union(*billing.keys.values())) == sum(map(len, billing.keys.values())) == 7


def test_after_a_repair_a_changed_item_keeps_the_keys_of_its_place(app, cloud):
    keys, factor = [], [1]
    child = app.workflow("bill")(lambda step, item: step.run("charge", lambda: keys.append(current_attempt().key)))
    run = app.workflow("w")(
        lambda step, _: step.map("bill", child, [{"id": id, "cents": factor[0]} for id in "ab"], concurrency=1)
    ).trigger()
    cloud.drain()
    factor[0] = 100
    app.runs.retry(run.id, from_step="bill")
    cloud.drain()
    assert keys[2:] == keys[:2]


@pytest.mark.parametrize("ids", ["bc", "cba", "xabc"])
def test_after_a_repair_an_item_that_has_both_changed_and_moved_keeps_its_own_keys(app, cloud, ids):
    charges, listed = set(), [{"cents": cents, "id": id} for cents, id in enumerate("abc")]
    child = app.workflow("bill")(
        lambda step, item: step.run("charge", lambda: charges.add((item["id"], current_attempt().key)))
    )
    run = app.workflow("w")(lambda step, _: step.map("bill", child, listed)).trigger()
    cloud.drain()
    listed[:] = [{"cents": 100 + cents, "id": id} for cents, id in enumerate(ids)]
    app.runs.retry(run.id, from_step="bill")
    assert len(output_of(app, cloud, run.id)) == len(ids)
    assert len(charges) == len({key for _, key in charges}) == len({*"abc", *ids})


def test_a_repair_of_a_live_map_cancels_its_children_and_items_not_begun_keep_earlier_keys(app, cloud, billing):
    run = billing.start(5, concurrency=1)
    cloud.drain()
    billing.waiting = {1}
    app.runs.retry(run, from_step="bill")
    cloud.drain()
    billing.waiting = set()
    app.runs.retry(run, from_step="bill")
    assert (output_of(app, cloud, run), billing.items_that_are("cancelled")) == ([0, 10, 20, 30, 40], [1])
    assert [len(keys) for keys in billing.keys.values()] == [1] * 5


CUSTOMERS = [{"customer": f"c{number}", "name": name} for number, name in enumerate(["Hopper"] * 4 + ["Lovelace"])]


@pytest.mark.parametrize("way", ["match", "tag", "parent"])
@pytest.mark.parametrize("size", [0, pytest.param(40_000, marks=pytest.mark.slow)])
def test_an_erasure_reaches_the_child_and_every_copy_of_its_item_and_output(app, cloud, way, size):
    child = app.workflow("bill", tags=lambda item: {"customer": item["customer"]})(
        lambda step, item: f"invoice for {item['name']}" + " x" * size
    )

    @app.workflow("nightly")
    def nightly(step, _):
        return step.map("bill", child, step.run("list", lambda: [each | {"pad": " y" * size} for each in CUSTOMERS]))

    run = nightly.trigger()
    cloud.drain()
    job = {
        "match": lambda: app.erase("**", {"customer": "c4"}),
        "tag": lambda: app.runs.erase(tags={"customer": "c4"}),
        "parent": lambda: app.runs.erase(run.id),
    }[way]()
    output_of(app, cloud, job.id, "10m")

    assert traces_of(cloud, "lovelace") == []
    erased = [app.runs.get(each.id).output == "erased" for each in app.runs.list("bill")]
    assert sum(erased) == (5 if way == "parent" else 1)
    assert app.runs.get(run.id).steps[1].result == "erased"


def test_an_erasure_finds_an_item_whose_child_never_started(app, cloud):
    child = app.workflow("bill")(lambda step, item: step.wait_for_event("go", "go"))
    run = app.workflow("nightly")(
        lambda step, _: step.map("bill", child, step.run("list", lambda: CUSTOMERS), concurrency=1)
    ).trigger()
    cloud.drain()
    app.runs.cancel(run.id)
    output_of(app, cloud, app.erase("**", {"customer": "c4"}).id, "10m")
    assert traces_of(cloud, "lovelace") == []


def test_erasing_one_person_cancels_only_her_child(app, cloud):
    child = app.workflow("bill")(lambda step, item: step.wait_for_event("go", "go") and item["name"])
    run = app.workflow("nightly")(
        lambda step, customers: [
            getattr(each, "code", each) for each in step.map("bill", child, customers, return_exceptions=True)
        ]
    ).trigger(CUSTOMERS[1:])
    cloud.drain()
    app.erase("**", {"customer": "c4"}, cancel=True)
    cloud.advance("5m")
    app.emit("go")
    assert output_of(app, cloud, run.id) == ["Hopper"] * 3 + ["run_cancelled"]
    output_of(app, cloud, app.erase("**", {"customer": "c4"}).id, "10m")
    assert traces_of(cloud, "lovelace") == []


def test_an_erasure_during_a_map_leaves_the_others_failures_to_be_retried(app, cloud, billing):
    billing.failing, billing.waiting = {1, 4}, {3}
    child = app.workflow("each")(lambda step, item: billing.bill(step, int(item["customer"][1:])))
    customers = [each | {"name": "Noether"} if each["customer"] == "c0" else each for each in CUSTOMERS]
    run = app.workflow("nightly")(lambda step, given: step.map("bill", child, given)).trigger(customers)
    cloud.drain()
    output_of(app, cloud, app.erase("**", {"customer": "c0"}).id, "10m")
    billing.release(3)
    cloud.drain()
    billing.failing = set()
    app.runs.retry(run.id)
    assert output_of(app, cloud, run.id) == [0, 10, 20, 30, 40]
    output_of(app, cloud, app.erase("**", {"customer": "c0"}).id, "10m")
    assert traces_of(cloud, "noether") == []


def test_a_repair_keeps_the_keys_although_one_item_was_erased_while_the_run_was_live(app, cloud, billing):
    child = app.workflow("each")(lambda step, item: billing.bill(step, int(item["customer"][1:])))

    @app.workflow("nightly")
    def nightly(step, _):
        step.map("bill", child, CUSTOMERS)
        step.wait_for_event("go", "go")

    run = nightly.trigger()
    cloud.drain()
    output_of(app, cloud, app.erase("**", {"customer": "c4"}).id, "10m")
    app.runs.retry(run.id, from_step="bill")
    cloud.drain()
    assert [(billing.calls[item], len(billing.keys[item])) for item in range(5)] == [(2, 1)] * 5

    app.emit("go")
    cloud.drain()
    output_of(app, cloud, app.erase("**", {"customer": "c4"}).id, "10m")
    assert traces_of(cloud, "lovelace") == []


def test_retention_keeps_what_a_retry_needs_and_in_the_end_removes_all(app, local_cloud):
    cloud = local_cloud(app, parameters={"RetentionDays": "30"})
    billing = Billing().declare(app)
    billing.failing = {4}

    @app.workflow("nightly")
    def nightly(step, _):
        branches = [lambda step: step.map("bill", billing.child, range(5)), lambda step: step.sleep("s", "40d")]
        return step.all("both", branches)[0] + ["lovelace" * 10_000]

    def after(duration):
        for wait in (duration, "1h"):
            cloud.advance(wait)
            cloud.invoke("sweeper", {})

    run = nightly.trigger()
    after("35d")
    after("6d")
    billing.failing = set()
    app.runs.retry(run.id)
    assert (output_of(app, cloud, run.id)[:5], sum(billing.calls.values())) == ([0, 10, 20, 30, 40], 6)
    after("31d")
    after("1d")
    assert items(cloud, "run") == items(cloud, "step") == traces_of(cloud, "lovelace") == []


def test_an_exported_run_replays_with_its_map(app, cloud, billing):
    run = billing.start(4)
    cloud.drain()
    exported = json.loads(json.dumps(app.runs.export(run)))
    replay(app, exported)
    billing.items.reverse()
    with pytest.raises(RunError, match="other items"):
        replay(app, exported)
