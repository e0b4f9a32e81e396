"""`step.race`."""

import threading

import pytest

from tests.support import items


@pytest.fixture
def log():
    return []


@pytest.fixture
def payment(app, log):
    child = app.workflow("child")(lambda step, _: step.sleep("nap", "30d"))

    @app.workflow("w")
    def body(step, _):
        def paid(step):
            event = step.wait_for_event("paid", "paid")
            return step.run("ship", lambda: [log.append("ship"), event.payload][1])

        def gave_up(step):
            step.sleep("patience", "10m")
            step.run("mail", log.append, "mail")

        result = step.race("r", {"gave-up": gave_up, "paid": paid, "child": lambda step: step.invoke("c", child)})
        step.wait_for_event("done", "done")
        return result

    return body


def test_the_losers_leave_no_timer_waiter_or_child(app, cloud, payment, log):
    run = payment.trigger()
    cloud.drain()
    app.emit("paid", 5)
    cloud.drain()
    assert [wait.step for wait in app.runs.get(run.id).waiting_on] == ["done"]
    assert [waiter["name"]["S"] for waiter in items(cloud, "waiter")] == ["done"]
    assert [each.status for each in app.runs.list("child")] == ["cancelled"]
    assert not any("wake_at" in each for each in items(cloud, "run"))
    cloud.advance("1h")
    app.emit("done")
    cloud.drain()
    assert (app.runs.wait(run.id), log) == (("paid", 5), ["ship"])


@pytest.mark.parametrize(("paid_after", "winner", "done"), [("9m", "paid", "ship"), ("11m", "gave-up", "mail")])
def test_with_the_workers_down_what_came_first_wins(app, cloud, payment, log, paid_after, winner, done):
    run = payment.trigger()
    cloud.drain()
    cloud.skip(paid_after)
    app.emit("paid", 5)
    cloud.skip("5m")
    app.emit("done")
    cloud.drain()
    assert (app.runs.wait(run.id)[0], log) == (winner, [done])


def test_the_quicker_step_wins_and_the_other_branch_starts_no_more(app, cloud, log):
    has_begun, has_won = threading.Event(), threading.Event()

    def slow(step):
        step.run("slow", lambda: [has_begun.set(), has_won.wait(5), threading.Event().wait(0.1)])
        step.run("more", log.append, "more")

    def quick(step):
        step.run("quick", has_begun.wait, 5)
        has_won.set()
        return "here"

    run = app.workflow("w")(lambda step, _: step.race("r", {"slow": slow, "quick": quick})).trigger()
    cloud.drain()
    assert (app.runs.wait(run.id), log) == (("quick", "here"), [])


def test_an_event_that_a_loser_took_is_left_for_a_later_wait(app, cloud):
    def wait(name):
        return lambda step: step.wait_for_event(name, name).payload

    @app.workflow("w")
    def body(step, _):
        return [step.race("r", {"a": wait("a"), "b": wait("b")}) for _ in range(3)]

    run = body.trigger()
    for n, name in enumerate("bab"):
        app.emit(name, n)
    cloud.drain()
    assert app.runs.wait(run.id) == [("b", 0), ("a", 1), ("b", 2)]


def test_a_branch_that_fails_first_wins_and_can_be_retried(app, cloud):
    values = ["7", "x"]
    branches = {"parse": lambda step: step.run("p", lambda: int(values.pop())), "nap": lambda step: step.sleep("n", 9)}
    run = app.workflow("w", retries=0)(lambda step, _: step.race("r", branches)).trigger()
    cloud.advance("1m")
    assert app.runs.get(run.id).error.cause_type == "ValueError"
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == ("parse", 7)


def test_an_event_that_a_loser_acted_on_never_comes_again(app, cloud, log):
    def consume(step):
        while True:
            step.run("handle", log.append, step.wait_for_event("next", "e").payload)

    @app.workflow("w")
    def body(step, _):
        for _ in range(2):
            step.race("hour", {"consume": consume, "over": lambda step: step.sleep("nap", "1h")})
        step.continue_as_new()

    body.trigger()
    for n in range(8):
        app.emit("e", n)
        cloud.advance("25m")
    assert log == list(range(8))


@pytest.mark.parametrize(("takes", "winner"), [("4s", "work"), ("6s", "timer")])
def test_a_slow_step_races_a_timer_from_the_races_own_start(app, cloud, takes, winner):
    branches = {"timer": lambda step: step.sleep("nap", "5s"), "work": lambda step: step.run("slow", cloud.skip, takes)}
    run = app.workflow("w")(lambda step, _: step.race("r", branches)[0]).trigger(delay="1h")
    cloud.advance("2h")
    assert app.runs.wait(run.id) == winner


def test_of_two_events_from_before_a_race_the_older_wins(app, cloud):
    def branch(name):
        return lambda step: [step.wait_for_event(name, name), step.run("handle", cloud.skip, "1s")]

    run = app.workflow("w")(
        lambda step, _: step.race("r", {"b": lambda s: s.wait_for_event("b", "b"), "a": branch("a")})[0]
    ).trigger()
    for name in "ab":
        app.emit(name)
        cloud.skip("1m")
    cloud.drain()
    assert app.runs.wait(run.id) == "a"


def test_of_two_events_that_came_while_the_run_slept_only_the_older_is_acted_on(app, cloud, log):
    def branch(name):
        return lambda step: step.run("handle", log.append, step.wait_for_event(name, name).name)

    body = app.workflow("w")(lambda step, _: [step.sleep("nap", "1h"), step.race("r", {n: branch(n) for n in "ab"})])
    body.trigger()
    cloud.drain()
    app.emit("b")
    app.emit("a")
    cloud.advance("2h")
    assert log == ["b"]


def test_a_late_worker_decides_a_race_of_groups(app, cloud):
    def group(*steps):
        return lambda step: step.all("group", [lambda step: [each(step) for each in steps]])

    branches = {
        "a": group(lambda step: step.sleep("nap", "2m"), lambda step: step.run("work", int)),
        "timer": lambda step: step.sleep("nap", "1m"),
        "c": group(lambda step: step.sleep("nap", "3m")),
    }
    run = app.workflow("w")(lambda step, _: step.race("r", branches)[0]).trigger()
    cloud.drain()
    cloud.skip("5m")
    cloud.drain()
    assert app.runs.wait(run.id) == "timer"


def test_a_late_retry_does_not_count_against_a_branch(app, cloud):
    values = ["7", "x"]
    branches = {"t": lambda step: step.sleep("n", "1h"), "work": lambda step: step.run("p", lambda: int(values.pop()))}
    run = app.workflow("w")(lambda step, _: step.race("r", branches)).trigger()
    cloud.drain()
    cloud.skip("2h")
    cloud.drain()
    assert app.runs.wait(run.id) == ("work", 7)


def test_a_retried_race_has_its_timer_again(app, cloud):
    values = ["7", "x"]

    def work(step):
        step.run("parse", lambda: int(values.pop()))
        step.wait_for_event("never", "never")

    body = app.workflow("w", retries=0)(lambda step, _: step.race("r", {"w": work, "t": lambda s: s.sleep("n", "1h")}))
    run = body.trigger()
    cloud.drain()
    app.runs.retry(run.id)
    cloud.advance("2h")
    assert app.runs.wait(run.id) == ("t", None)


def test_a_retry_gives_a_stopped_branch_its_time_for_a_heartbeat_again(app, cloud):
    values = ["7", "x"]
    branches = [
        lambda step: step.wait_for_answer("job", step.question("job"), heartbeat="5m"),
        lambda step: [step.sleep("nap", 1), step.run("parse", lambda: int(values.pop()))],
    ]
    run = app.workflow("w", retries=0)(lambda step, _: step.all("a", branches, fail_fast=True)).trigger()
    cloud.advance("1h")
    app.runs.retry(run.id)
    cloud.advance("4m")
    assert [wait.kind for wait in app.runs.get(run.id).waiting_on] == ["answer"]
