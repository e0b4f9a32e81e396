"""Which events count for a wait: after `step.woken_at`, after an earlier wait, and after a timeout."""

import asyncio

import pytest

from crux_cloud import RunError, current_attempt
from crux_cloud.testing import Faults


def payloads_since_waking(step):
    """The replies that count from now on. Each pause makes the body replay."""
    since, found = step.woken_at, []
    step.now("now")
    while event := step.wait_for_event("reply", "reply", since=since, timeout="1m"):
        found.append(event.payload)
    return found


def replies_around(app, cloud, wake):
    """All within one millisecond, and before any worker sees the waking."""
    app.emit("reply", "before")
    result = wake()
    app.emit("reply", "after")
    cloud.advance("1h")
    return result


def in_the_body(step, body):
    return body(step)


def in_a_branch(step, body):
    return step.all("all", [body, lambda step: step.sleep("other", "10m")])[0]


def in_a_race(step, body):
    return step.race("race", {"body": body, "other": lambda step: step.sleep("other", "1d")})[1]


@pytest.mark.parametrize("where", [in_the_body, in_a_branch, in_a_race])
@pytest.mark.parametrize("waking", ["trigger", "triggering event", "event", "answer", "refusal", "child's end"])
def test_a_window_opens_exactly_at_the_waking(app, cloud, waking, where):
    tokens, times = [], set()
    child = app.workflow("child")(lambda step, _: step.wait_for_event("never", "never"))

    def body(step):
        if waking == "event":
            step.wait_for_event("go", "go")
        elif waking == "child's end":
            with pytest.raises(RunError):
                step.invoke("child", child)
        elif waking in ("answer", "refusal"):
            tokens.append((question := step.question("question")).token)
            try:
                step.wait_for_answer("answer", question)
            except Exception:
                assert waking == "refusal"
        times.add(step.woken_at)
        return payloads_since_waking(step)

    workflow = app.workflow("w", on="start")(lambda step, _: where(step, body))
    if not waking.startswith("trigger"):
        workflow.trigger()
    cloud.advance("1s")
    woken_at = cloud.now
    wakings = {
        "trigger": workflow.trigger,
        "triggering event": lambda: app.emit("start"),
        "event": lambda: app.emit("go"),
        "answer": lambda: app.answer(tokens[0], "yes"),
        "refusal": lambda: app.answer(tokens[0], error="no"),
        "child's end": lambda: app.runs.cancel(next(app.runs.list("child")).id),
    }
    replies_around(app, cloud, wakings[waking])
    assert ([run.output for run in app.runs.list("w")], times) == ([["after"]], {woken_at})


@pytest.mark.parametrize(
    "pause",
    [
        lambda step: step.sleep("nap", "1m"),
        lambda step: step.wait_for_event("never", "never", timeout="1m"),
        lambda step: step.wait_for_answer("never", step.question("question"), timeout="1m"),
        lambda step: step.all("all", [lambda step: step.sleep("a", "1s"), lambda step: step.sleep("b", "1m")]),
    ],
)
def test_a_late_worker_misses_nothing_that_came_after_its_timer(app, cloud, pause):
    run = app.workflow("w")(lambda step, _: [pause(step), payloads_since_waking(step)][1]).trigger()
    cloud.advance("59s")
    app.emit("reply", "before")
    cloud.skip("1s")
    app.emit("reply", "at the timer")
    cloud.skip("10m")
    app.emit("reply", "before the worker")
    cloud.advance("1h")
    assert app.runs.wait(run.id) == ["at the timer", "before the worker"]


@pytest.mark.parametrize("heir", ["child", "successor"])
def test_a_child_and_a_successor_go_on_from_the_waking_of_the_run_before(app, cloud, heir):
    @app.workflow("w")
    def body(step, is_heir):
        if is_heir:
            return payloads_since_waking(step)
        step.wait_for_event("go", "go")
        return step.invoke("child", body, True) if heir == "child" else step.continue_as_new(True)

    run = body.trigger(False)
    cloud.advance("1s")
    replies_around(app, cloud, lambda: app.emit("go"))
    assert app.runs.wait(run.id) == ["after"]


def test_each_task_has_its_own_waking_though_they_share_a_millisecond(app, cloud):
    @app.workflow("w")
    async def body(step, _):
        async def first_reply_after(name):
            await step.wait_for_event("go", name)
            return (await step.wait_for_event("reply", "reply", since=step.woken_at)).payload

        each = await asyncio.gather(first_reply_after("one"), first_reply_after("two"))
        return [*each, (await step.wait_for_event("last", "reply", since=step.woken_at)).payload]

    run = body.trigger()
    cloud.drain()
    for name, payload in [("reply", 0), ("one", None), ("reply", 1), ("two", None), ("reply", 2), ("reply", 3)]:
        app.emit(name, payload)
    cloud.drain()
    assert app.runs.wait(run.id) == [1, 2, 3]


def test_a_task_that_ends_while_the_body_is_in_a_step_has_not_woken_the_body(app, cloud):
    @app.workflow("w")
    async def body(step, _):
        background = asyncio.create_task(step.wait_for_event("aside", "aside"))
        await step.run("ask", ask, retries=1)
        assert background.done()
        return (await step.wait_for_event("reply", "reply", since=step.woken_at)).payload

    def ask():
        if current_attempt().number == 1:
            app.emit("reply", "quick")
            app.emit("aside")
            raise TimeoutError

    run = body.trigger()
    cloud.advance("1h")
    assert app.runs.wait(run.id) == "quick"


@pytest.mark.parametrize("seed", range(3))
def test_the_quickest_reply_counts_under_faults_and_a_stale_one_never_does(app, local_cloud, seed):
    @app.workflow("w")
    def body(step, _):
        replies = []
        for number in range(3):
            step.emit("stale", "reply", "stale")
            step.sleep("nap", "5m")
            step.emit("ask", "reply", number)
            replies.append(step.wait_for_event(f"reply {'abc'[number]}", "reply", since=step.woken_at).payload)
        return replies

    cloud = local_cloud(app, faults=Faults(seed=seed))
    run = body.trigger()
    cloud.advance("2d")
    assert app.runs.wait(run.id) == [0, 1, 2]


def gives_up(step, source="paid", **options):
    return step.wait_for_event("first", source, timeout="1d", **options)


@pytest.mark.parametrize(
    "first",
    [
        gives_up,
        lambda step: gives_up(step, ["paid", "left"]),
        lambda step: gives_up(step, since=step.now("asked")),
        lambda step: step.all("all", [gives_up, gives_up]),
        lambda step: step.race("race", {"paid": gives_up, "late": lambda step: step.sleep("nap", "1w")}),
    ],
)
@pytest.mark.parametrize("where", [in_the_body, in_a_branch])
def test_a_wait_that_follows_a_timeout_is_not_ambiguous(app, cloud, first, where):
    @app.workflow("w")
    def body(step, _):
        first(step)
        step.run("remind", int)
        step.wait_for_event("second", "paid", timeout="1d")
        step.emit("remind again", "paid", "at once")
        return where(step, lambda step: step.wait_for_event("third", "paid").payload)

    run = body.trigger()
    cloud.advance("3d")
    assert app.runs.wait(run.id) == "at once"


def test_what_a_timed_out_wait_ruled_out_stays_ruled_out(app, cloud):
    @app.workflow("w")
    def body(step, _):
        step.emit("early", "paid", "stale")
        gives_up(step, since=step.now("asked"))
        step.emit("remind", "paid", "fresh")
        step.sleep("nap", "1m")
        return step.wait_for_event("second", "paid").payload

    run = body.trigger()
    cloud.advance("1d")
    cloud.advance("1h")
    assert app.runs.wait(run.id) == "fresh"


def takes_one(step):
    step.emit("emit", "paid")
    step.wait_for_event("first", "paid")


def takes_one_later(step):
    step.sleep("nap", "2d")
    takes_one(step)


@pytest.mark.parametrize(
    ("before", "status"),
    [
        (lambda step: [takes_one(step), gives_up(step)], "waiting"),
        (lambda step: [step.all("a", [takes_one]), step.all("b", [gives_up])], "waiting"),
        (lambda step: [gives_up(step), step.sleep("nap", "1m"), takes_one(step)], "failed"),
        (lambda step: [takes_one(step), gives_up(step, "left")], "failed"),
        (lambda step: step.all("a", [gives_up, takes_one_later]), "failed"),
        (lambda step: step.all("a", [takes_one_later, gives_up]), "failed"),
    ],
)
def test_it_is_the_last_wait_for_each_source_that_must_have_timed_out(app, cloud, before, status):
    @app.workflow("w")
    def body(step, _):
        before(step)
        step.run("remind", int)
        step.wait_for_event("second", ["paid", "left"])

    run = body.trigger()
    cloud.advance("3d")
    run = app.runs.get(run.id)
    assert (run.status, run.error and run.error.code) == (status, "ambiguous_wait" if status == "failed" else None)


@pytest.mark.parametrize(("before_the_child", "expected"), [(0, "early"), ("1h", "late")])
def test_a_childs_window_opens_at_what_last_woke_its_parent(app, cloud, before_the_child, expected):
    child = app.workflow("child")(lambda step, _: step.wait_for_event("paid", "paid", timeout="1d").payload)
    run = app.workflow("w")(lambda step, _: [step.sleep("nap", before_the_child), step.invoke("c", child)][1]).trigger()
    app.emit("paid", "early")
    cloud.drain()
    cloud.skip("61m")
    app.emit("paid", "late")
    cloud.drain()
    assert app.runs.wait(run.id) == expected


@pytest.mark.parametrize(
    ("second", "is_ambiguous"),
    [
        (lambda step, _: step.wait_for_event("approval-1", "yes"), False),
        (lambda step, _: step.wait_for_event("approval-22", "yes"), False),
        (lambda step, _: step.wait_for_event("again", "yes", since=step.started_at), False),
        (lambda step, yes: step.wait_for_event("again", yes.when(lambda _: True)), False),
        (lambda step, _: step.wait_for_event("again", "yes", match={"a": 1}), False),
        (lambda step, _: step.wait_for_event("again", "yes"), True),
        (lambda step, _: step.all("a", [lambda step: step.wait_for_event("again", "yes")]), True),
    ],
)
def test_a_second_wait_must_say_whether_older_events_count(app, cloud, second, is_ambiguous):
    yes, seconds = app.signal("yes"), [second]

    @app.workflow("w")
    def body(step, _):
        step.wait_for_event("approval-1", "yes")
        step.run("edit", int)
        seconds[-1](step, yes)

    run = body.trigger()
    app.emit("yes")
    cloud.drain()
    run = app.runs.get(run.id)
    assert run.status == ("failed" if is_ambiguous else "waiting")
    if is_ambiguous:
        assert run.error.code == "ambiguous_wait"
        assert all(word in run.error.message for word in ("'approval-1'", "'again'", "since=", "step.question"))
        seconds.append(lambda step, _: None)
        app.runs.retry(run.id)
        cloud.drain()
        assert app.runs.get(run.id).status == "completed"
