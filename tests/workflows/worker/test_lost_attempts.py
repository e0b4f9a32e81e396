"""An attempt that was lost with its worker stays in doubt, whatever holds its step back afterwards."""

from datetime import timedelta

import pytest

from crux_cloud import NonRetryableError
from tests.support import Crash, kill_worker, through_deaths


def losing_its_first_attempt(app, limit, then=lambda: "paid"):
    attempts = [kill_worker, then]
    charge = app.step(name="charge", undo=lambda _: None, limit=limit)(lambda: attempts.pop(0)())
    return app.workflow("order", timeout="2h")(lambda step, _: charge())


def lose_it(cloud):
    with pytest.raises(Crash):
        cloud.drain()


def held_by_a_rate(app, cloud):
    run = losing_its_first_attempt(app, app.limit("l", rate="1/1d")).trigger()
    lose_it(cloud)
    return run


def held_by_the_slots_of_its_new_key(app, cloud):
    limit, keys = app.limit("l", concurrency=1), ["free"]
    app.workflow("holder", limit=limit.per("taken"))(lambda step, _: step.sleep("nap", "1d")).trigger()
    run = losing_its_first_attempt(app, limit.per(lambda: keys[-1])).trigger()
    lose_it(cloud)
    keys.append("taken")
    return run


def kept_from_its_turn_by_its_key(app, cloud):
    keys = ["k"]
    run = losing_its_first_attempt(app, app.limit("l", concurrency=1).per(keys.pop)).trigger()
    lose_it(cloud)
    return run


def uncertain(app):
    (event,) = [*app.events.list("crux.run.cancelled"), *app.events.list("crux.run.failed")]
    return event.payload["undo"]["uncertain"]


@pytest.mark.parametrize("hold", [held_by_a_rate, held_by_the_slots_of_its_new_key])
@pytest.mark.parametrize("end", ["cancel", "timeout"])
def test_a_step_that_is_held_back_as_its_run_ends_is_uncertain(app, cloud, hold, end):
    run = hold(app, cloud)
    cloud.advance("30m")
    assert [wait.kind for wait in app.runs.get(run.id).waiting_on] == ["limit"]
    if end == "cancel":
        app.runs.cancel(run.id)
    cloud.advance("2h")
    assert (uncertain(app), app.runs.get(run.id).steps[0].status) == (["charge"], "uncertain")


def test_a_step_that_is_kept_from_its_turn_is_uncertain(app, cloud):
    kept_from_its_turn_by_its_key(app, cloud)
    cloud.advance("30m")
    assert uncertain(app) == ["charge"]


def test_a_step_that_is_held_back_and_then_fails_is_uncertain(app, cloud):
    def decline():
        raise NonRetryableError("declined")

    losing_its_first_attempt(app, app.limit("l", rate="1/h"), then=decline).trigger()
    lose_it(cloud)
    cloud.advance("90m")
    assert uncertain(app) == ["charge"]


def test_a_step_that_was_only_ever_held_back_is_not_in_doubt(app, cloud):
    charge = app.step(name="charge", undo=lambda _: None, limit=app.limit("l", rate="2/s"))(lambda: None)
    workflow = app.workflow("order")(lambda step, _: charge())
    runs = [workflow.trigger() for _ in range(3)]
    cloud.drain()
    for run in runs[1:]:
        app.runs.cancel(run.id)
    cloud.drain()
    assert [app.runs.get(run.id).steps[0].status for run in runs] == ["completed", "cancelled", "cancelled"]


@pytest.mark.parametrize("undo", [None, print])
def test_a_step_that_a_rate_holds_back_after_each_death_fails_at_the_third(app, cloud, undo):
    attempts = []
    deadly = app.step(name="deadly", undo=undo, limit=app.limit("l", rate="1/h"))(
        lambda: attempts.append(True) or kill_worker()
    )
    run = app.workflow("w")(lambda step, _: deadly()).trigger()
    through_deaths(cloud, timedelta(hours=6))
    assert (len(attempts), app.runs.get(run.id).error.code) == (3, "worker_died")
