"""For a batch or a debounce, a replayed event arrives when it is replayed."""

import pytest

from crux_cloud import App, Batch, Debounce
from crux_cloud.testing import Faults
from tests.flow.test_batch_and_debounce import by_user, declare, emit, outputs
from tests.support import items


def emitted_an_hour_ago(app, cloud, gap=0):
    """Returns the time before the first of three events."""
    since = cloud.now
    for n in range(3):
        emit(app, n)
        cloud.advance(gap)
    cloud.advance("1h")
    return since


def later_outputs(app, before):
    return sorted(run.output for run in app.runs.list("w", "completed") if run.id not in before)


def replay_and_wait(app, cloud, duration, **span):
    before = {run.id for run in app.runs.list("w", "completed")}
    job = app.events.replay("e", to="w", **span)
    cloud.advance(duration)
    assert app.runs.get(job.id).status == "completed"
    return later_outputs(app, before)


@pytest.mark.parametrize("gap", [0, "10m"])
@pytest.mark.parametrize("max_wait", [None, "2m"])
def test_a_debounce_runs_the_newest_once_for_each_replay(app, cloud, gap, max_wait):
    declare(app, debounce=Debounce("1m", key=by_user, max_wait=max_wait))
    since = emitted_an_hour_ago(app, cloud, gap)
    emit(app, 7, user="b")
    cloud.advance("2m")
    assert replay_and_wait(app, cloud, "59s", since=since) == []
    cloud.advance("1s")
    assert replay_and_wait(app, cloud, "1m", since=since) == [2, 7]
    assert (outputs(app).count(2), items(cloud, "entry")) == (3, [])


def test_a_debounce_runs_the_newest_of_a_range_that_a_newer_event_has_followed(app, cloud):
    declare(app, debounce=Debounce("1m"))
    since, until = emitted_an_hour_ago(app, cloud), cloud.now
    emit(app, 3)
    cloud.advance("1h")
    assert replay_and_wait(app, cloud, "1m", since=since, until=until) == [2]


def test_a_newer_event_that_is_waiting_wins(app, cloud):
    declare(app, debounce=Debounce("1m"))
    since, until = emitted_an_hour_ago(app, cloud), cloud.now
    emit(app, 3)
    assert replay_and_wait(app, cloud, "1h", since=since, until=until) == [3]


def test_a_replay_that_is_slow_does_not_follow_an_event_from_after_its_start(app, cloud):
    declare(app, debounce=Debounce("1m"))
    app.events.replay("e", to="w", since=emitted_an_hour_ago(app, cloud))
    held = cloud.take_records()
    emit(app, 3)
    cloud.advance("1m")
    cloud.invoke("relay", {"Records": held})
    cloud.advance("1h")
    assert (outputs(app), items(cloud, "entry")) == ([2, 3], [])


def test_a_debounce_takes_a_replay_of_several_pages_as_one_burst(local_cloud):
    cloud = local_cloud(older := App("test"))
    since = cloud.now
    for n in range(120):
        emit(older, n)
        cloud.skip("2m")
    declare(app := App("test"), debounce=Debounce("1m"))
    cloud.deploy(app)
    cloud.take_records()
    assert replay_and_wait(app, cloud, "5m", since=since) == [119]


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_fills_with_replayed_events_however_far_apart_they_were(app, local_cloud, seed):
    declare(app, batch=Batch(5, "1m"))
    cloud = local_cloud(app, faults=Faults.only(seed))
    assert replay_and_wait(app, cloud, "1m", since=emitted_an_hour_ago(app, cloud, "10m")) == [[0, 1, 2]]


def test_a_replay_does_not_keep_a_waiting_event_past_its_time(app, cloud):
    declare(app, batch=Batch(2, "10m"))
    since, until = emitted_an_hour_ago(app, cloud), cloud.now
    emit(app, 3)
    cloud.advance("9m")
    given = replay_and_wait(app, cloud, "1m", since=since, until=until)
    assert sorted(n for batch in given for n in batch) == [0, 1, 2, 3]
