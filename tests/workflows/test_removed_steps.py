import pytest

from crux_cloud import RunError


@pytest.mark.parametrize("ends_there", [False, True])
def test_removing_one_of_several_steps_of_a_name_is_noticed(app, cloud, ends_there):
    taken, naps = ["A", "B"], [1]

    @app.workflow("w")
    def body(step, _):
        results = [step.run("p", str, each) for each in taken]
        for _ in naps:
            step.sleep("nap", "1h")
        return results

    run = body.trigger()
    cloud.drain()
    taken.remove("A")
    naps *= not ends_there
    cloud.deploy(app)
    cloud.advance("1h")
    with pytest.raises(RunError, match="fewer steps named 'p'"):
        app.runs.wait(run.id)

    taken.insert(0, "A")
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == ["A", "B"]
