"""A retry never overwrites the work of a newer run with the same key."""

import pytest

from crux_cloud import NonRetryableError, RunError


@pytest.fixture
def index():
    return {"broken": {1}}


def write(index, revision):
    if revision in index["broken"]:
        raise NonRetryableError
    index["revision"] = revision


@pytest.mark.parametrize("on_conflict", ["replace", "skip"])
@pytest.mark.parametrize("newer_fails", [False, True])
def test_a_run_whose_key_a_newer_run_has_held_is_refused(app, cloud, index, on_conflict, newer_fails):
    index["broken"] |= {2} if newer_fails else set()
    flow = app.workflow("w", key=lambda _: "doc", on_conflict=on_conflict)(lambda s, n: s.run("w", write, index, n))
    older = flow.trigger(1)
    cloud.drain()
    newer = flow.trigger(2)
    cloud.drain()
    index["broken"].clear()

    with pytest.raises(RunError, match=f"run {newer.id} has since had its key") as refusal:
        app.runs.retry(older.id)
    if newer_fails:
        app.runs.retry(newer.id)
    cloud.drain()
    assert (refusal.value.code, index["revision"]) == ("not_retryable", 2)


def test_nor_can_its_child_be_retried(app, cloud, index):
    child = app.workflow("child")(lambda step, n: step.run("w", write, index, n))
    flow = app.workflow("w", key=lambda _: "doc", on_conflict="replace")(lambda step, n: step.invoke("c", child, n))
    for revision in (1, 2):
        flow.trigger(revision)
        cloud.drain()
    (failed,) = app.runs.list("child", "failed")
    with pytest.raises(RunError, match=f"the key of run {failed.parent_id}"):
        app.runs.retry(failed.id)


def test_retry_respects_the_key(app, cloud):
    body = app.workflow("w", key=lambda _: "k")(lambda step, n: 1 / n and step.sleep("nap", "1h"))
    failed = body.trigger(0)
    cloud.advance(1)
    body.trigger(1)
    cloud.drain()
    with pytest.raises(RunError, match="now has its key"):
        app.runs.retry(failed.id)
