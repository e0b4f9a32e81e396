import pytest

from examples.outside_job import TRIES, app, jobs, transcode


@pytest.fixture
def cloud(local_cloud, faults):
    jobs.clear()
    return local_cloud(app, faults=faults)


def test_silent_jobs_are_replaced_until_the_run_gives_up(cloud):
    run = transcode.trigger("talk.mov")
    cloud.advance("1d")
    assert (app.runs.get(run.id).status, len(set(jobs.values()))) == ("failed", TRIES)


@pytest.mark.parametrize("faults", [None])
def test_a_job_that_reports_an_error_is_replaced(cloud):
    run = transcode.trigger("talk.mov")
    cloud.drain()
    app.answer(*jobs.values(), error="out of memory")
    cloud.drain()
    app.answer(list(jobs.values())[1], "talk.mp4")
    cloud.drain()
    assert app.runs.wait(run.id) == "talk.mp4"


@pytest.mark.parametrize("faults", [None])
def test_a_job_that_was_given_up_does_not_answer_for_the_next(cloud):
    run = transcode.trigger("talk.mov")
    cloud.advance("6m")
    for token, result in zip(jobs.values(), ["stale.mp4", "talk.mp4"], strict=True):
        app.answer(token, result)
        cloud.drain()
    assert app.runs.wait(run.id) == "talk.mp4"
