"""`step.map`: outputs in order, exact concurrency, failures, and what is refused."""

import asyncio
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest

from crux_cloud import App, RunError
from crux_cloud.testing import LocalCloud
from tests.support import before_request, crash, items, through_deaths
from tests.workflows.maps.support import Billing, output_of
from tests.workflows.support import Total, finish, is_clean


@pytest.mark.parametrize("size", [0, 1, 7])
def test_the_outputs_come_in_the_order_of_the_items(app, cloud, size):
    child = app.workflow("child")(lambda step, item: step.sleep("nap", 10 - item) or item * 10)
    run = finish(app, cloud, lambda step, _: step.map("all", child, iter(range(size))), after="1m")

    assert run.output == [item * 10 for item in range(size)]
    assert [(step.kind, step.result or []) for step in run.steps] == [("map", run.output)]
    assert [each.parent_id for each in app.runs.list("child")] == [run.id] * size
    assert len(list(app.runs.list())) == size + 1
    assert is_clean(cloud)


@pytest.mark.slow
def test_a_map_of_whole_pages(app, cloud, billing):
    run = billing.start(520, concurrency=40)
    assert output_of(app, cloud, run) == [item * 10 for item in range(520)]
    assert set(billing.calls.values()) == {1}


def test_items_and_outputs_keep_their_types(app, cloud):
    @app.workflow("typed")
    def typed(step, given: Total) -> Total | None:
        return Total(cents=given.cents + 1) if given.cents else None

    echo = app.workflow("echo")(lambda step, item: item)
    odd = [Decimal("1.5"), datetime(2027, 1, 1, tzinfo=UTC), {"$": "tuple", "v": (1, 2)}, "typed:1", None, "é\n"]

    def body(step, _):
        totals = step.map("typed", typed, [Total(cents=1), {"cents": 0}, {"cents": 4}, {"cents": 6}])
        return totals == [Total(cents=2), None, Total(cents=5), Total(cents=7)], step.map("echo", echo, odd) == odd

    assert finish(app, cloud, body, after="1s").output == (True, True)


def test_an_async_body_awaits_maps_side_by_side(app, cloud, billing):
    async def body(step, _):
        return await asyncio.gather(step.map("a", billing.child, [1, 2, 3, 4]), step.map("b", billing.child, [5]))

    assert finish(app, cloud, body, after="1s").output == [[10, 20, 30, 40], [50]]


@pytest.mark.parametrize("concurrency", [2, 4])
def test_exactly_as_many_children_are_live_as_concurrency_says_even_past_a_slow_one(app, cloud, billing, concurrency):
    billing.waiting = set(range(8))
    run = billing.start(8, concurrency=concurrency)
    cloud.drain()
    for item in range(1, 8):
        assert billing.items_that_are("waiting") == [0, *range(item, 8)][:concurrency]
        billing.release(item)
        cloud.drain()
    billing.release(0)
    assert output_of(app, cloud, run) == [item * 10 for item in range(8)]


def test_every_child_runs_to_its_end_and_the_first_failure_in_order_is_raised(app, cloud, billing):
    billing.failing, billing.waiting = {1, 5}, {1}
    announced = []
    app.subscriber("failures", on="crux.run.*")(lambda event: announced.append(event.payload["workflow"]))

    @app.workflow("w")
    def body(step, _):
        try:
            step.map("bill", billing.child, range(7), concurrency=2)
        except RunError as error:
            return error.code, error.run_id, str(error)

    run = body.trigger()
    cloud.drain()
    billing.release(1)
    code, run_id, message = output_of(app, cloud, run.id)
    cloud.drain()

    assert (code, run_id) == ("run_failed", billing.children()[1].id)
    assert message.endswith("(That was item 1. In all, 2 of 7 items failed.)")
    assert "Card 1 is declined" in message
    assert len(billing.calls) == 7
    assert announced == ["bill", "bill"]


def test_return_exceptions_puts_each_error_in_its_items_place(app, cloud, billing):
    billing.failing, billing.buggy = {1}, {4}

    def body(step, _):
        results = step.map("bill", billing.child, range(5), return_exceptions=True)
        step.sleep("replay", 1)
        return [(each.code, each.run_id) if isinstance(each, RunError) else each for each in results]

    run = finish(app, cloud, body, after="1m")
    ids = [child.id for child in billing.children()]
    assert run.output == [0, ("run_failed", ids[1]), 20, 30, ("run_failed", ids[4])]


@pytest.mark.slow
def test_a_crash_at_any_request_repeats_no_child():
    for number in count(0, 3):
        app = App("test")
        billing = Billing().declare(app)
        with LocalCloud(app) as cloud:
            run = billing.start(4, concurrency=2)
            with before_request(cloud, number, "worker", crash) as has_crashed:
                through_deaths(cloud, timedelta(minutes=20))
            assert app.runs.get(run).output == [0, 10, 20, 30], number
            assert billing.items_that_are() == [0, 1, 2, 3]
            assert sum(billing.calls.values()) <= 5  # The attempt that the crash has cut short may be made again.
        if not has_crashed:
            assert number > 40
            break


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (count(), {}, "more than 100,000 items"),
        ([{"cents": 1}] * 4 + [{"cents": "many"}], {}, "Item 4 is refused, so no child was started"),
        ({1, 2}, {}, "Give sorted(items)"),
        ("abc", {}, "needs a list of items"),
        ({"a": 1}, {}, "needs a list of items"),
        ([], {"concurrency": 0}, "from 1 to 10,000"),
        ([], {"concurrency": True}, "from 1 to 10,000"),
        ([], {"fail_fast": True, "return_exceptions": True}, "not both"),
        ([], {"retries": 3}, "go on the child's @app.workflow"),
    ],
)
def test_bad_arguments_are_refused_before_any_child_starts(app, cloud, given, options, message):
    @app.workflow("child")
    def child(step, given: Total):
        pass

    run = finish(app, cloud, lambda step, _: step.map("all", child, given, **options), after="1s")
    assert message in run.error.message
    assert run.error.is_bug
    assert list(app.runs.list("child")) == list(app.runs.list("crux.map")) == []


def test_items_that_are_too_large_together_are_refused(app, cloud, billing):
    run = finish(app, cloud, lambda step, _: step.map("all", billing.child, ["x" * 1_000_000] * 6), after="1s")
    assert (run.error.code, billing.children()) == ("too_large", [])
    assert "Give ids" in run.error.message


@pytest.mark.slow
def test_outputs_past_the_limit_are_refused_early_and_no_finished_work_is_lost(app, cloud):
    calls, undone, options = [], [], {}
    child = app.workflow("child")(lambda step, item: step.run("s", calls.append, item) or "x" * 1_200_000)

    def body(step, _):
        step.run("open", str, undo=undone.append)
        return step.map("all", child, range(9), concurrency=1, **options)

    run = finish(app, cloud, body, after="1s")
    assert (run.error.code, calls, undone) == ("too_large", [0, 1, 2, 3, 4], [])
    assert "keep_outputs=False" in run.error.message
    assert is_clean(cloud)

    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.get(run.id).error.code, len(calls)) == ("too_large", 5)

    options["keep_outputs"] = False
    app.runs.retry(run.id)
    assert (output_of(app, cloud, run.id), calls) == ([None] * 9, list(range(9)))


def test_children_wait_for_their_own_limit_and_key(app, cloud):
    billing = Billing().declare(
        app, limit=app.limit("crm", concurrency=2), key=lambda item: item % 3, on_conflict="queue"
    )
    billing.waiting = set(range(5))
    run = billing.start(5)
    cloud.drain()
    assert sum(child.waiting_on[0].kind == "event" for child in billing.children()) == 2
    billing.release(*range(5))
    assert output_of(app, cloud, run) == [0, 10, 20, 30, 40]


def test_a_child_that_is_skipped_for_its_key_is_an_error_in_its_place(app, cloud):
    child = app.workflow("child", key=str)(lambda step, item: step.sleep("nap", 1) or item)

    def body(step, _):
        return [getattr(each, "code", each) for each in step.map("all", child, list("aab"), return_exceptions=True)]

    assert finish(app, cloud, body, after="1m").output == ["a", "run_skipped", "b"]


def test_children_that_need_their_parents_only_slot_fail_instead_of_waiting_for_ever(app, cloud):
    one = app.limit("one", concurrency=1)
    run = Billing().declare(app, limit=one).start(1, {"limit": one})
    cloud.drain()
    assert "Deadlock" in app.runs.get(run).error.message


def test_children_inherit_their_parents_tags_and_priority(app, cloud, billing):
    billing.waiting = {0}
    run = billing.start(4, {"tags": lambda _: {"tenant": "acme"}, "priority": "10m"})
    cloud.drain()
    stored = [item for item in items(cloud, "run") if item["workflow"]["S"] == "bill"]
    assert [item["priority"]["N"] for item in stored] == ["600000"] * 4
    assert sorted(each.workflow for each in app.runs.list(tags={"tenant": "acme"})) == ["bill"] * 4 + ["nightly"]
    billing.release(0)
    assert output_of(app, cloud, run) == [0, 10, 20, 30]


def test_a_map_is_one_link_in_a_chain_of_causes_and_its_children_may_continue_or_map(local_cloud):
    app = App("test", max_depth=2)
    leaf = app.workflow("leaf")(lambda step, item: item if item > 5 else step.continue_as_new(item + 3))
    batch = app.workflow("batch")(lambda step, some: step.map("each", leaf, some))
    run = finish(app, local_cloud(app), lambda step, _: step.map("all", batch, [[1, 2], [6]]), after="1s")
    assert run.output == [[7, 8], [6]]
