"""A bug undoes nothing and cancels nothing: `retry` goes on, or `cancel` runs the undos."""

import asyncio
from contextvars import ContextVar
from functools import partial
from uuid import uuid4

import boto3
import pytest
from pydantic import BaseModel

from crux_cloud import App, NonRetryableError, RunError, StepError
from crux_cloud.testing import LocalCloud
from tests.support import items

NOTHING = {"failed": [], "uncertain": [], "pending": [], "kept": []}


class Shop:
    """Releases of one app, which share a ledger."""

    def __init__(self):
        self.ledger, self.ends = [], []

    def release(self, body, **options):
        app = App("test")
        app.subscriber("ends", on="crux.run.*")(lambda event: self.ends.append((event.name[9:], event.payload)))
        app.shipping = app.workflow("shipping")(self.shipping)
        app.body = app.workflow("w", retries=0, **options)(partial(body, app))
        return app

    def do(self, step, what):
        return step.run(what, lambda: self.ledger.append(what) or what, undo=self.undo)

    def undo(self, what):
        self.ledger.append(f"undo {what}")

    def shipping(self, step, _):
        self.do(step, "label")
        step.sleep("packing", "1d")
        return self.do(step, "ship")

    def saga(self, above=lambda step: None, below=lambda step: None, **options):
        def body(_app, step, _):
            above(step)
            self.do(step, "reserve")
            self.do(step, "charge")
            step.sleep("nap", "1h")
            below(step)
            return "done"

        return self.release(body, **options)

    def told(self):
        """The last end of the workflow `w`."""
        return next((how, payload["undo"]) for how, payload in reversed(self.ends) if payload["workflow"] == "w")


@pytest.fixture
def shop():
    return Shop()


def raising(error):
    def fn(*_):
        raise error

    return fn


def in_a_step(fn, **options):
    return lambda step: step.run("work", fn, **options)


def wrapped(step):
    try:
        step.run("work", raising(TypeError()))
    except StepError as error:
        raise RuntimeError("the order failed") from error


class Order(BaseModel):
    amount: int


class Stricter(Order):
    currency: str


BUGS = {
    "a KeyError above": {"above": raising(KeyError("sku"))},
    "any error above": {"above": raising(ValueError("no"))},
    "a NameError below": {"below": raising(NameError("pritn"))},
    "in a step": {"below": in_a_step(raising(AttributeError()))},
    "in a step, wrapped": {"below": wrapped},
    "in a branch": {"below": lambda step: step.all("group", [raising(IndexError())])},
    "pydantic's": {"below": lambda step: Order(amount="many")},
    "a result that its type refuses": {"below": in_a_step(dict, returns=Order)},
    "a misspelt name": {"below": lambda step: step.emit("tell", "order shipped")},
    "a misused step": {"below": lambda step: step.sleep("more", "1 huor")},
}


def broken_under(cloud_of, old, new):
    cloud = cloud_of(old)
    run = old.body.trigger()
    cloud.drain()
    cloud.deploy(new, keep=False)
    cloud.advance("2h")
    return cloud, old.runs.get(run.id)


@pytest.mark.parametrize("bug", BUGS)
def test_after_a_bug_a_cancel_runs_the_undos(local_cloud, shop, bug):
    cloud, run = broken_under(local_cloud, app := shop.saga(), shop.saga(**BUGS[bug]))
    assert (run.status, run.error.is_bug, shop.ledger) == ("failed", True, ["reserve", "charge"])
    assert shop.told() == ("failed", NOTHING | {"pending": ["charge", "reserve"]})

    cloud.deploy(app, keep=False)
    assert app.runs.cancel(run.id) == 1
    cloud.drain()
    assert (shop.ledger[2:], shop.told()) == (["undo charge", "undo reserve"], ("cancelled", NOTHING))
    assert (app.runs.cancel(run.id), [each.id for each in app.runs.list(status="cancelled")]) == (0, [run.id])


@pytest.mark.parametrize("bug", ["a KeyError above", "any error above", "a NameError below", "in a step, wrapped"])
def test_or_a_retry_goes_on(local_cloud, shop, bug):
    cloud, run = broken_under(local_cloud, app := shop.saga(), shop.saga(**BUGS[bug]))
    cloud.deploy(app, keep=False)
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.wait(run.id), shop.ledger) == ("done", ["reserve", "charge"])


def test_both_work_over_http(local_cloud, shop):
    cloud, run = broken_under(local_cloud, app := shop.saga(), shop.saga(below=raising(KeyError())))
    assert cloud.client().runs.get(run.id).error.is_bug
    assert cloud.http("POST", f"/runs/{run.id}/retry").status_code < 300
    cloud.drain()
    assert cloud.http("POST", f"/runs/{run.id}/cancel").json()["status"] == "cancelled"
    cloud.drain()
    assert (app.runs.get(run.id).status, shop.ledger[2:]) == ("cancelled", ["undo charge", "undo reserve"])


class NoSuchSku(KeyError):
    pass


def translated():
    try:
        return {}["sku"]
    except KeyError as error:
        raise NonRetryableError("no such article") from error


@pytest.mark.parametrize(
    "below",
    [
        raising(ValueError()),
        raising(NoSuchSku()),
        in_a_step(raising(KeyError()), raises=KeyError),
        in_a_step(translated),
    ],
)
def test_anything_else_is_the_outcome(local_cloud, shop, below):
    _, run = broken_under(local_cloud, shop.saga(), shop.saga(below=below))
    assert (run.error.is_bug, shop.ledger[2:]) == (False, ["undo charge", "undo reserve"])
    assert shop.told() == ("failed", NOTHING)


@pytest.mark.parametrize("tightened", ["trigger", "event", "result"])
def test_a_tightened_model_undoes_nothing(local_cloud, shop, tightened):
    def release(stricter):
        model = {each: Stricter if each == stricter else Order for each in ("trigger", "event", "result")}
        app = App("test")
        placed, paid = app.signal("placed", model["trigger"]), app.signal("paid", model["event"])

        @app.workflow("w", on=placed)
        def body(step, _event):
            shop.do(step, "reserve")
            step.wait_for_event("paid", paid)
            step.run("charge", lambda: {"amount": 1}, returns=model["result"], undo=shop.undo)
            step.sleep("nap", "1h")
            return "done"

        return app

    cloud = local_cloud(app := release(None))
    (run_id,) = app.emit("placed", {"amount": 1}).run_ids
    app.emit("paid", {"amount": 1})
    cloud.drain()
    cloud.deploy(release(tightened), keep=False)
    cloud.advance("2h")
    assert (app.runs.get(run_id).status, shop.ledger) == ("failed", ["reserve"])

    cloud.deploy(app, keep=False)
    app.runs.retry(run_id)
    cloud.drain()
    assert (app.runs.wait(run_id), shop.ledger) == ("done", ["reserve"])


@pytest.mark.parametrize("then", ["cancel", "retry"])
@pytest.mark.parametrize("edit", ["a removed step", "a bug", "a removed workflow"])
def test_a_cancel_that_the_code_cannot_carry_out_is_finished_later(local_cloud, shop, edit, then):
    edits = {
        "a removed step": shop.release(lambda _app, step, _: [shop.do(step, "reserve"), step.sleep("nap", "1h")]),
        "a bug": shop.saga(above=raising(KeyError())),
        "a removed workflow": App("test"),
    }
    cloud = local_cloud(app := shop.saga())
    run = app.body.trigger()
    cloud.drain()
    cloud.deploy(edits[edit], keep=False)
    app.runs.cancel(run.id)
    cloud.advance("8h")
    run = app.runs.get(run.id)
    assert (run.status, run.error.is_bug, shop.ledger) == ("failed", True, ["reserve", "charge"])

    cloud.deploy(app, keep=False)
    getattr(app.runs, then)(run.id)  # A retry mustn't bring an order back that was cancelled.
    cloud.drain()
    assert (app.runs.get(run.id).status, shop.ledger[2:]) == ("cancelled", ["undo charge", "undo reserve"])


def test_an_undo_with_a_bug_runs_at_the_next_cancel(local_cloud, shop):
    def release(undo):
        return shop.release(
            lambda _app, step, _: [step.run("charge", str, "charge", undo=undo), step.sleep("nap", "1h")]
        )

    cloud = local_cloud(app := release(raising(NameError("refnud"))))
    run = app.body.trigger()
    cloud.drain()
    app.runs.cancel(run.id)
    cloud.advance("1m")
    assert shop.told() == ("cancelled", NOTHING | {"failed": ["undo charge"]})

    cloud.deploy(release(shop.undo), keep=False)
    assert app.runs.cancel(run.id) == 1
    cloud.drain()
    assert (shop.ledger, shop.told()) == (["undo charge"], ("cancelled", NOTHING))


def beside_a_child(how, then):
    """A child ships, while another branch naps and then calls `then`."""

    def plain(app, step, _):
        branches = {
            "ship": lambda step: step.invoke("ship", app.shipping),
            "work": lambda step: then(step.sleep("nap", "1h")),
        }
        return step.race("group", branches) if how == "race" else step.all("group", branches.values(), fail_fast=True)

    async def with_tasks(app, step, _):
        async def work():
            return then(await step.sleep("nap", "1h"))

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step.invoke("ship", app.shipping)), group.create_task(work())]
        return [task.result() for task in tasks]

    return with_tasks if how == "tasks" else plain


@pytest.mark.parametrize("how", ["fail_fast", "race", "tasks"])
def test_a_bug_leaves_a_siblings_child_alone_until_the_cancel(local_cloud, shop, how):
    app = shop.release(beside_a_child(how, raising(KeyError())))
    cloud, run = broken_under(local_cloud, app, app)
    assert (run.error.cause_type, shop.ledger, next(app.runs.list("shipping")).status) == (
        "KeyError",
        ["label"],
        "waiting",
    )

    assert app.runs.cancel(run.id) == 2
    cloud.advance("2d")
    assert (shop.ledger, app.runs.get(run.id).status) == (["label", "undo label"], "cancelled")


@pytest.mark.parametrize("how", ["fail_fast", "tasks"])
def test_and_a_retry_gets_that_childs_output(local_cloud, shop, how):
    app = shop.release(beside_a_child(how, raising(KeyError())))
    cloud, run = broken_under(local_cloud, app, app)
    cloud.deploy(shop.release(beside_a_child(how, str)), keep=False)
    app.runs.retry(run.id)
    cloud.advance("2d")
    assert (app.runs.wait(run.id), shop.ledger) == (["ship", "None"], ["label", "ship"])


@pytest.mark.parametrize("goes_on_by", ["a step", "returning"])
def test_the_siblings_stop_if_the_body_catches_the_bug(local_cloud, shop, goes_on_by):
    def body(app, step, _):
        try:
            beside_a_child("fail_fast", raising(KeyError()))(app, step, None)
        except KeyError:
            return goes_on_by == "a step" and step.sleep("later", "3d")

    app = shop.release(body)
    cloud, _ = broken_under(local_cloud, app, app)
    cloud.advance("2d")
    assert shop.ledger == ["label", "undo label"]


@pytest.mark.parametrize("where", ["branch", "task"])
def test_an_error_above_recorded_steps_cannot_be_swallowed(local_cloud, shop, where):
    async def body(above, _app, step, _):
        async def work(step):
            above()
            await step.run("work", int)
            await step.sleep("nap", "1h")

        if where == "branch":
            return await step.all("group", [work], return_exceptions=True)
        return list(map(str, await asyncio.gather(work(step), return_exceptions=True)))

    _, run = broken_under(
        local_cloud, shop.release(partial(body, int)), shop.release(partial(body, raising(OSError())))
    )
    assert (run.status, run.error.cause_type, run.error.is_bug) == ("failed", "OSError", True)
    assert "before the recorded step 'nap'" in run.error.message


def with_a_child(shop, in_the_child):
    def body(app, step, _):
        shop.do(step, "charge")
        return step.invoke("child", app.child)

    app = shop.release(body)
    app.child = app.workflow("child")(lambda step, _: [shop.do(step, "label"), step.sleep("nap", "1h"), in_the_child()])
    return app


@pytest.mark.parametrize(
    ("then", "status", "undone"), [("retry", "completed", []), ("cancel", "cancelled", ["undo label", "undo charge"])]
)
def test_a_childs_bug_is_its_parents(local_cloud, shop, then, status, undone):
    cloud, run = broken_under(local_cloud, app := with_a_child(shop, int), with_a_child(shop, raising(TypeError())))
    assert (run.error.code, run.error.is_bug, shop.ledger) == ("run_failed", True, ["charge", "label"])
    cloud.deploy(app, keep=False)
    getattr(app.runs, then)(run.id)
    cloud.drain()
    assert ({each.status for each in app.runs.list()}, shop.ledger[2:]) == ({status}, undone)


def test_one_retry_takes_all_that_a_bug_has_failed(local_cloud, shop):
    def release(typo):
        def body(app, step, _):
            def working(step):
                return step.sleep("nap", "10m") or step.run("work", typo)

            step.all(
                "all", [working, lambda step: step.sleep("nap", "20m"), lambda step: step.invoke("child", app.child)]
            )
            return "done"

        app = shop.release(body)
        app.child = app.workflow("child")(lambda step, _: step.sleep("nap", "90m") or typo())
        return app

    cloud = local_cloud(app := release(int))
    run = app.body.trigger()
    cloud.drain()
    cloud.deploy(broken := release(raising(KeyError())), keep=False)
    cloud.advance("15m")
    misfit = shop.release(lambda _app, step, _: step.run("new", int))
    misfit.workflow("child")(lambda step, _: {}["typo"])
    cloud.deploy(misfit, keep=False)
    cloud.advance("2h")
    assert [each.status for each in broken.runs.list()] == ["failed", "failed"]

    cloud.deploy(app, keep=False)
    app.runs.retry(run.id)
    cloud.advance("2h")
    assert app.runs.wait(run.id) == "done"


def test_also_in_both_branches_of_a_race(local_cloud, shop):
    def release(work):
        return shop.release(lambda _app, step, _: step.race("race", dict.fromkeys("ab", in_a_step(work)))[1])

    cloud, run = broken_under(local_cloud, app := release(raising(KeyError())), app)
    cloud.deploy(release(int), keep=False)
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == 0


def test_a_parents_undos_wait_for_those_of_its_child(local_cloud, shop):
    cloud = local_cloud(app := with_a_child(shop, int))
    run = app.body.trigger()
    cloud.drain()
    broken = shop.release(lambda app, step, _: [shop.do(step, "charge"), step.invoke("child", app.child)])
    broken.child = broken.workflow("child")(lambda step, _: {}["typo"])
    cloud.deploy(broken, keep=False)
    app.runs.cancel(run.id)
    cloud.advance("1h")
    assert ([run.status for run in app.runs.list()], shop.ledger[2:]) == (["failed", "failed"], [])
    assert shop.told() == ("failed", NOTHING | {"pending": ["charge"]})

    cloud.deploy(app, keep=False)
    assert app.runs.cancel(run.id) == 2
    cloud.drain()
    assert shop.ledger[2:] == ["undo label", "undo charge"]


def test_a_child_whose_undo_has_a_bug_ends_once(local_cloud, shop):
    shop.undo = raising(NameError())
    app = shop.release(beside_a_child("fail_fast", raising(ValueError())))
    broken_under(local_cloud, app, app)
    assert [how for how, _ in shop.ends] == ["cancelled", "failed"]


def test_a_cancel_runs_the_undos_of_steps_whose_arguments_never_repeat(local_cloud, shop):
    def body(_app, step, _):
        for item in "ab":
            step.run("charge", lambda item, _trace_id: item, item, uuid4(), undo=lambda _, item=item: shop.undo(item))
        step.sleep("nap", "1h")

    cloud, run = broken_under(local_cloud, app := shop.release(body), app)
    assert "varies between replays" in run.error.message
    app.runs.cancel(run.id)
    cloud.drain()
    assert shop.ledger == ["undo b", "undo a"]


@pytest.mark.parametrize("knows_its_item_by", ["the result", "a closure", "the context"])
def test_a_run_that_fits_neither_version_is_undone_by_both(local_cloud, shop, knows_its_item_by):
    current = ContextVar("item")

    def body(items, _app, step, _):
        for item in items:
            current.set(item if knows_its_item_by == "the context" else None)
            undos = {
                "a closure": lambda _, item=item: shop.undo(item),
                "the context": lambda _: shop.undo(current.get()),
            }
            step.run("reserve", str, item, undo=undos.get(knows_its_item_by, shop.undo))
            step.sleep("nap", "1h")
            step.run("charge", str, item, undo=undos.get(knows_its_item_by, shop.undo))

    old, new = shop.release(partial(body, "ba")), shop.release(partial(body, "ab"))
    cloud, run = broken_under(local_cloud, old, new)
    cloud.deploy(old, keep=False)
    old.runs.retry(run.id)
    cloud.advance("2h")
    for app in (old, new, old):
        cloud.deploy(app, keep=False)
        app.runs.cancel(run.id)
        cloud.drain()
    assert (old.runs.get(run.id).status, shop.ledger) == ("cancelled", ["undo a", "undo a", "undo b"])


def test_a_retry_by_the_last_release_leaves_nothing_for_a_cancel(local_cloud, shop):
    """That release doesn't know of the fields that a bug leaves, so they outlive its retry."""
    cloud, run = broken_under(local_cloud, app := shop.saga(), shop.saga(below=raising(KeyError())))
    (left,) = items(cloud, "run")
    cloud.deploy(app, keep=False)
    app.runs.retry(run.id)
    cloud.drain()
    (completed,) = items(cloud, "run")
    stale = {name: value for name, value in left.items() if name not in ("error", "failed_at")}
    boto3.client("dynamodb").put_item(TableName=cloud.table_name, Item=stale | completed)
    assert (app.runs.cancel(run.id), app.runs.wait(run.id)) == (0, "done")


def test_retention_keeps_a_parent_while_its_child_has_undos_pending(shop):
    app = shop.release(lambda app, step, _: step.invoke("child", app.child))
    app.child = app.workflow("child")(lambda step, _: [shop.do(step, "label"), {}["typo"]])
    with LocalCloud(app, parameters={"RetentionDays": 1}) as cloud:
        run = app.body.trigger()
        cloud.advance("2d")
        cloud.invoke("sweeper", {})
        assert app.runs.cancel(run.id) == 2


def test_a_cancel_runs_the_undos_although_a_newer_run_has_the_key(local_cloud, shop):
    keyed = {"key": lambda _: "k", "on_conflict": "replace"}
    cloud, run = broken_under(local_cloud, app := shop.saga(**keyed), shop.saga(below=raising(KeyError()), **keyed))
    cloud.deploy(app, keep=False)
    newer = app.body.trigger()
    cloud.drain()
    assert shop.ledger == ["reserve", "charge"] * 2
    app.runs.cancel(run.id)
    cloud.advance("2h")
    assert (shop.ledger[4:], app.runs.wait(newer.id)) == (["undo charge", "undo reserve"], "done")


def test_retention_keeps_a_run_while_its_undos_are_pending(shop):
    app = shop.saga(below=raising(KeyError()), on="placed")
    with LocalCloud(app, parameters={"RetentionDays": 1}) as cloud:
        (run_id,) = app.emit("placed", {"id": 1}).run_ids
        for _ in range(3):
            cloud.advance("1d")
            cloud.invoke("sweeper", {})
        app.runs.cancel(run_id)
        cloud.drain()
        assert shop.ledger[2:] == ["undo charge", "undo reserve"]
        cloud.advance("2d")
        cloud.invoke("sweeper", {})
        assert app.runs.get(run_id) is None


def test_an_erasure_takes_no_data_that_a_pending_undo_needs(local_cloud, shop):
    cloud = local_cloud(app := shop.saga(below=raising(KeyError()), on="placed"))
    (run_id,) = app.emit("placed", {"who": "Ada"}).run_ids
    cloud.advance("2h")
    job = app.erase("placed", match={"who": "Ada"})
    cloud.advance("10m")
    assert (app.runs.wait(job.id)["live_runs"], shop.ledger[2:]) == ([run_id], [])

    job = app.erase("placed", match={"who": "Ada"}, cancel=True)
    cloud.advance("10m")
    assert (app.runs.wait(job.id)["runs"], shop.ledger[2:]) == (1, ["undo charge", "undo reserve"])
    with pytest.raises(RunError, match="can't be retried"):
        app.runs.retry(run_id)
