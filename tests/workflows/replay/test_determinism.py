"""A body sees the same on its first pass as on every replay."""

import contextvars
from datetime import timedelta, timezone
from functools import partial

import pytest

from crux_cloud.testing import Faults

tenant = contextvars.ContextVar("tenant", default="nobody")


@pytest.mark.parametrize("faults", [None, Faults.only(1)])
@pytest.mark.parametrize("limit", [1, 32])
def test_a_context_variable_stays_where_it_was_set(app, local_cloud, limit, faults):
    seen = set()

    def setter(step):
        tenant.set("branch")
        step.sleep("nap", "1m")
        seen.add(("setter", tenant.get()))

    def reader(step):
        step.sleep("nap", "2m")
        seen.add(("sibling", tenant.get()))

    @app.workflow("w", key=lambda _: str(tenant.set("key")))
    def body(step, _):
        seen.add(("start", tenant.get()))
        tenant.set("body")
        step.run("set", lambda: tenant.set("step") and None)
        seen.add(("after a step", tenant.get()))
        step.all("all", [setter, reader], limit=limit)
        step.all("one", [setter])
        step.sleep("nap", "1m")
        return step.run("read", tenant.get)

    cloud = local_cloud(app, faults=faults)
    run = body.trigger()
    cloud.advance("1h")
    assert app.runs.wait(run.id) == "body"
    assert seen == {("start", "nobody"), ("after a step", "body"), ("setter", "branch"), ("sibling", "body")}


@pytest.mark.parametrize("wait", [lambda step, n: step.sleep(n, "1m"), lambda step, n: step.wait_for_event(n, "go")])
@pytest.mark.parametrize("groups", [1, 2])
def test_no_branch_runs_twice_in_one_pass(app, cloud, wait, groups):
    @app.workflow("w")
    def body(step, orders):
        done = []

        def ship(parcels, step):
            while parcels:
                parcel = parcels.pop()
                done.append(step.run(f"ship-{parcel}", str, parcel))
                wait(step, f"wait-{parcel}")

        def order(lists, step):
            step.all("parcels", [partial(ship, parcels) for parcels in lists])

        step.all("orders", [partial(order, lists) for lists in orders])
        return step.run("sum", sorted, done)

    run = body.trigger([[[1, 2], [3]], [[4, 5, 6]]][:groups])
    for _ in range(4):
        cloud.advance("1m")
        app.emit("go")
    assert app.runs.wait(run.id, timeout=0) == list("123456"[: 3 * groups])


def test_what_an_option_does_to_its_input_does_not_reach_the_body(app, cloud):
    view = app.signal("e").when(lambda payload: payload.pop("a"))
    options = {"key": lambda event: event.payload.pop("b"), "cancel_on": lambda event: event.payload.pop("c")}
    app.workflow("w", on=view, **options)(lambda step, event: step.run("s", sorted, event.payload))
    (run_id,) = app.emit("e", {"a": 1, "b": "key", "c": "never"}).run_ids
    cloud.drain()
    assert app.runs.wait(run_id) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "copy",
    [
        lambda step, moment: moment,
        lambda step, moment: moment + timedelta(0),
        lambda step, moment: moment.astimezone(timezone(timedelta(hours=2))),
        lambda step, moment: step.run("copy", lambda: moment),
    ],
)
@pytest.mark.parametrize("now", [lambda step, n: step.now(n), lambda step, n: step.all(n, [lambda s: s.now(n)])[0]])
@pytest.mark.parametrize(("which", "expected"), [(0, "between"), (1, "after")])
def test_equal_times_give_equal_windows(app, cloud, copy, now, which, expected):
    @app.workflow("w")
    def body(step, _):
        step.emit("before", "e", "before")
        first = now(step, "first")
        step.emit("between", "e", "between")
        second = now(step, "second")
        step.emit("after", "e", "after")
        step.sleep("replay", "1m")
        got = step.wait_for_event("w", "e", since=copy(step, [first, second][which])).payload
        return [got, step.wait_for_event("all", "e", since=step.started_at).payload]

    run = body.trigger()
    cloud.advance("1m")
    assert app.runs.wait(run.id) == [expected, "before"]


def test_the_moments_of_sibling_branches_keep_their_own_windows(app, cloud):
    @app.workflow("w")
    def body(step, _):
        _, later = step.all("all", [lambda s: [s.now("n"), s.emit("e", "e")], lambda s: s.now("n")], limit=1)
        return step.wait_for_event("w", "e", since=later, timeout=0)

    run = body.trigger()
    cloud.drain()
    assert app.runs.wait(run.id) is None
