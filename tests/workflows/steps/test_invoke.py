"""`step.invoke`: a child run and its parent."""

import pytest

from crux_cloud import RunError
from tests.support import Crash, crash, failing
from tests.workflows.support import Total


def test_a_child_gives_its_typed_output(app, cloud):
    @app.workflow("child")
    def child(step, given: Total) -> Total:
        step.sleep("nap", "1h")
        return Total(cents=given.cents + 1)

    parent = app.workflow("parent")(lambda step, _: step.invoke("call", child, {"cents": 1}).cents)
    run = parent.trigger()
    cloud.drain()
    (wait,) = app.runs.get(run.id).waiting_on
    cloud.advance("1h")

    assert app.runs.wait(run.id) == 2
    assert (wait.kind, app.runs.get(wait.source).parent_id, app.runs.wait(wait.source)) == (
        "child",
        run.id,
        Total(cents=2),
    )


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
def test_a_child_without_an_output_raises_in_its_parent_promptly(app, cloud, ending):
    child = app.workflow("child")(lambda step, _: step.wait_for_event("go", "go") and 1 / 0)

    @app.workflow("parent")
    def parent(step, _):
        try:
            step.invoke("call", child)
        except RunError as error:
            return error.code, error.run_id

    run = parent.trigger()
    cloud.drain()
    child_id = app.runs.get(run.id).steps[0].child_id
    app.emit("go") if ending == "failed" else app.runs.cancel(child_id)
    cloud.drain()
    assert app.runs.wait(run.id, timeout=0) == (f"run_{ending}", child_id)


def test_a_child_starts_without_waiting_for_a_slow_sibling_branch(app, cloud):
    child = app.workflow("child")(lambda step, _: None)
    branches = [
        lambda step: step.invoke("c", child),
        lambda step: step.run("s", lambda: len(list(app.runs.list("child")))),
    ]
    run = app.workflow("w")(lambda step, _: step.all("all", branches, limit=1)).trigger()
    cloud.drain()
    assert app.runs.wait(run.id) == [None, 1]


def test_a_parent_is_woken_although_its_childs_canceller_dies(app, cloud):
    child = app.workflow("child")(lambda step, _: step.sleep("nap", "1d"))
    run = app.workflow("w")(lambda step, _: step.invoke("c", child)).trigger()
    cloud.advance("1h")

    def die_after_the_end(_request, send):
        send()
        crash()

    with pytest.raises(Crash), failing(cloud, "TransactWriteItems", die_after_the_end):
        app.runs.cancel(next(app.runs.list("child")).id)
    cloud.drain()
    assert app.runs.get(run.id).error.code == "run_cancelled"
