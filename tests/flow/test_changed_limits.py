"""A deploy that changes a limit takes effect on what is held back."""

import pytest

from crux_cloud.testing import Faults, LocalCloud
from tests.flow.limited_app import family, held_back, version
from tests.support import items


@pytest.mark.parametrize(
    ("change", "starts"),
    [
        ({"concurrency": 4}, 4),
        ({}, 6),
        ({"concurrency": 2, "is_used": False}, 6),
        ({"concurrency": 3, "name": "renamed"}, 5),
        ({"concurrency": 2, "key": str}, 6),
        ({"rate": "1/h"}, 3),
    ],
)
def test_a_limit_that_is_raised_renamed_or_removed_lets_runs_go_at_once(local_cloud, change, starts):
    started = []
    _, cloud = held_back(local_cloud, started, concurrency=2)
    cloud.deploy(version(started, **change)[0])
    cloud.drain()
    assert started == list(range(starts))


@pytest.mark.slow
def test_removing_a_limit_lets_a_long_backlog_go(local_cloud):
    started = []
    _, cloud = held_back(local_cloud, started, 520, concurrency=1)
    cloud.deploy(version(started, concurrency=1, is_used=False)[0])
    cloud.drain()
    assert sorted(started) == list(range(520))


def test_a_lowered_limit_starts_nothing_until_there_is_room(local_cloud):
    started = []
    app, cloud = held_back(local_cloud, started, concurrency=3)
    cloud.deploy(version(started, concurrency=1)[0])
    counts = []
    for number in range(4):
        app.emit("go", {"n": number})
        cloud.drain()
        counts.append(len(started))
    assert counts == [3, 3, 4, 5]


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.parametrize(("old", "new", "starts"), [("1/h", "1/m", 4), ("1/m", "1/h", 1), ("1/h", None, 6)])
def test_a_changed_rate_counts_from_the_last_start(local_cloud, level, old, new, starts):
    started = []
    _, cloud = held_back(local_cloud, started, level=level, rate=old)
    cloud.advance("10s")
    cloud.deploy(version(started, level, **({"rate": new} if new else {}))[0])
    cloud.advance("171s")
    assert sorted(started) == list(range(starts))


@pytest.mark.parametrize("level", ["run", "step"])
@pytest.mark.parametrize("seed", range(10, 17))
def test_a_changed_rate_reaches_those_that_lost_a_race_for_a_start(level, seed):
    started = []
    app, workflow = version(started, level, rate="1/1d")
    with LocalCloud(app, faults=Faults.only(seed)) as cloud:
        for number in range(5):
            workflow.trigger(number)
        cloud.advance("1m")
        assert (len(started), len(items(cloud, "ticket"))) == (1, 4)
        cloud.deploy(version(started, level, rate="100/s")[0])
        cloud.advance("1m")
    assert sorted(started) == list(range(5))


@pytest.mark.parametrize("level", ["run", "step"])
def test_the_audit_applies_a_change_that_the_deploys_own_run_has_missed(local_cloud, level):
    started = []
    app, workflow = version(started, level, rate="1/1d")
    cloud = local_cloud(app)
    for number in range(2):
        workflow.trigger(number)
        cloud.advance("1h")
    cloud.deploy(version(started, level, rate="100/s")[0])
    with cloud.intercept(
        lambda request, send: {"Items": []} if request.params.get("IndexName") == "listing" else send()
    ):
        cloud.drain()
    assert started == [0]
    cloud.advance("16m")
    assert started == [0, 1]


def test_a_new_limit_does_not_stop_a_run_that_has_started(local_cloud):
    started = []
    app, cloud = held_back(local_cloud, started, 3)
    cloud.deploy(version(started, concurrency=1)[0])
    for number in range(3):
        app.emit("go", {"n": number})
    cloud.drain()
    assert {run.status for run in app.runs.list()} == {"completed"}


def test_a_lowered_limit_that_leaves_a_child_no_slot_fails_it(local_cloud):
    app, other, parent = family(2)
    cloud = local_cloud(app)
    other.trigger("1h")
    run = parent.trigger()
    cloud.drain()
    cloud.deploy(family(1)[0])
    cloud.advance("2h")
    assert "a slot of limit 'l'" in app.runs.get(run.id).error.message
