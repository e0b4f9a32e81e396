"""`priority=` has a run and its steps wait for limits as if they had come earlier."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

from crux_cloud import App, Batch, ConfigError, Debounce, Event, NonRetryableError


def of_its_input(given):
    return given["priority"]


@pytest.fixture
def gate(app, cloud):
    """A limit whose one slot is taken until `gate.open()`, and a list of what has got through it."""

    class Gate:
        limit, passed = app.limit("l", concurrency=1), []

        def open(self):
            app.emit("open")
            cloud.drain()
            return self.passed

    app.workflow("holder", limit=Gate.limit)(lambda step, _: step.wait_for_event("open", "open")).trigger(None)
    cloud.drain()
    return Gate()


def one_by_one(cloud, workflow, jobs, gap="1m"):
    runs = []
    for name, priority in jobs.items():
        runs.append(workflow.trigger({"name": name, "priority": priority}))
        cloud.advance(gap)
    return runs


@pytest.mark.parametrize(
    "level", ["run", "step", "async step", "undo", "child", "child's step", "map", "successor's step"]
)
def test_a_priority_passes_those_that_came_less_than_that_much_earlier(app, cloud, gate, level):
    limited = app.step(name="pass", limit=gate.limit)(lambda name: gate.passed.append(name))
    child = app.workflow("child", limit=gate.limit)(lambda step, name: gate.passed.append(name))
    stepping = app.workflow("stepping")(lambda step, name: limited(name))

    def fail():
        raise NonRetryableError("No.")

    def body(step, job):
        if isinstance(job, str):
            return limited(job)
        name = job["name"]
        match level:
            case "run":
                gate.passed.append(name)
            case "step":
                limited(name)
            case "undo":
                step.run("do", lambda: name, undo=limited)
                step.run("fail", fail)
            case "successor's step":
                step.continue_as_new(name)
            case "map":
                step.map("map", child, [name])
            case _:
                step.invoke("child", child if level == "child" else stepping, name)

    async def async_body(step, job):
        await limited(job["name"])

    declare = app.workflow("w", priority=of_its_input, limit=gate.limit if level == "run" else None)
    one_by_one(cloud, declare(async_body if "async" in level else body), {"old": 0, "new": 0, "paid": "90s", "last": 0})
    assert gate.open() == ["old", "paid", "new", "last"]


def test_a_priority_holds_under_a_rate(app, cloud):
    started = []
    declare = app.workflow("w", limit=app.limit("l", rate="1/m"), priority=of_its_input)
    workflow = declare(lambda step, job: started.append(job["name"]))
    one_by_one(cloud, workflow, {"a": 0, "next": 0, "b": 0, "c": 0, "paid": timedelta(hours=1)}, gap="1s")
    cloud.advance("5m")
    assert started == ["a", "next", "paid", "b", "c"]


def test_a_childs_own_priority_replaces_the_one_that_it_would_inherit(app, cloud):
    options = {"none": None, "zero": 0, "function": lambda _: "1m"}
    children = [app.workflow(name, priority=each)(lambda step, _: None) for name, each in options.items()]
    app.workflow("w", priority="1h")(lambda step, _: [step.invoke("c", each, 1) for each in children]).trigger(None)
    cloud.drain()
    minutes = {run.workflow: run.priority / 60 for run in app.runs.list()}
    assert minutes == {"w": 60, "none": 60, "zero": 0, "function": 1}


@pytest.mark.parametrize("as_children", [False, True])
def test_it_does_not_reorder_one_keys_queue(app, cloud, as_children):
    started = []

    @app.workflow("w", key=lambda _: "k", on_conflict="queue", priority=of_its_input)
    def queued(step, job):
        step.run("note", started.append, job["name"])
        step.sleep("nap", "10m")

    parent = app.workflow("parent")(lambda step, job: step.invoke("child", queued, job))
    one_by_one(cloud, parent if as_children else queued, {"a": 0, "b": 0, "c": "1h"})
    cloud.advance("1h")
    assert started == ["a", "b", "c"]


def test_a_run_keeps_its_priority_for_a_limit_after_its_keys_queue(app, cloud, gate):
    declare = app.workflow("w", key=str, on_conflict="queue", limit=gate.limit, priority=of_its_input)
    one_by_one(cloud, declare(lambda step, job: gate.passed.append(job["name"])), {"free": 0, "paid": "1h"})
    assert gate.open() == ["paid", "free"]


@pytest.mark.parametrize("option", [{"batch": Batch(2, "1s", key=str)}, {"debounce": Debounce("1s", key=str)}, {}])
def test_the_worker_gives_the_function_what_it_gives_the_body(app, cloud, gate, option):
    @dataclass
    class Job:
        name: str

    asked = []

    def name_in(given):
        return (given[0] if "batch" in option else given).payload.name

    def priority(given):
        asked.append(name_in(given))
        return "1h" if name_in(given) == "paid" else 0

    signal = app.signal("job", Job)
    declare = app.workflow("w", on=signal, limit=gate.limit, priority=priority, **option)
    declare(lambda step, given: gate.passed.append(name_in(given)))
    app.emit("job", {"name": "free"})
    assert asked == []
    cloud.advance("1m")
    App("an emitter without the workflow").emit("job", {"name": "paid"})
    cloud.advance("1m")
    assert (gate.open(), asked) == (["paid", "free"], ["free", "paid"])


@pytest.mark.parametrize("priority", [None, "10m", lambda _: "10m"])
def test_an_event_replay_lowers_the_priority_by_an_hour(app, cloud, priority):
    app.emit("job")
    cloud.advance("1m")
    child = app.workflow("child")(lambda step, _: None)

    @app.workflow("w", on="job", priority=priority)
    def body(step, _: Event):
        step.invoke("child", child, None)

    cloud.deploy(app)
    app.events.replay("job", to="w", since=cloud.now - timedelta(hours=1))
    cloud.advance("1m")
    assert [run.priority for run in app.runs.list() if run.workflow in ("w", "child")] == [
        60 * (-50 if priority else -60)
    ] * 2


@pytest.mark.parametrize("rubbish", [None, -1, "secret", True, float("nan"), "366d", ["1m"], KeyError])
def test_a_function_that_fails_fails_its_run_until_a_retry(app, cloud, gate, rubbish):
    answers = [rubbish]

    def priority(job):
        if job["name"] == "free":
            return 0
        if answers[-1] is KeyError:
            raise KeyError("plan")
        return answers[-1]

    workflow = app.workflow("w", limit=gate.limit, priority=priority)(lambda step, job: gate.passed.append(job["name"]))
    _, run = one_by_one(cloud, workflow, {"free": 0, "paid": 0})
    error = app.runs.get(run.id).error
    assert ("KeyError" if rubbish is KeyError else "must return a duration from 0 to 365 days") in error.message
    assert "secret" not in error.message
    answers.append("1h")
    app.runs.retry(run.id)
    cloud.drain()
    assert gate.open() == ["paid", "free"]


def test_a_retried_run_keeps_its_priority(app, cloud):
    answers = ["2h", "1h"]
    workflow = app.workflow("w", priority=lambda _: answers.pop(), retries=0)(lambda step, _: step.run("s", int, "x"))
    run = workflow.trigger(None)
    cloud.drain()
    app.runs.retry(run.id)
    cloud.drain()
    assert (app.runs.get(run.id).priority, answers) == (3600, ["2h"])


@pytest.mark.parametrize("priority", ["high", -5, "400d", True, lambda: 0])
def test_a_bad_option_is_refused(priority):
    with pytest.raises(ConfigError, match="The priority= of workflow 'w' must"):
        App("test").workflow("w", priority=priority)
