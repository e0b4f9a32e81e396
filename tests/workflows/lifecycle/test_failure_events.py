"""The event that announces a run's failure, and the workflows that handle it."""


def test_a_failure_is_announced_to_those_who_ask_for_it(app, cloud):
    heard = []
    app.subscriber("everything", on="**")(heard.append)
    app.workflow("alert", on="crux.run.*")(lambda step, event: event.payload)
    run = app.workflow("w", retries=0)(lambda step, _: step.run("s", int, "x")).trigger()
    cloud.drain()

    (alert,) = app.runs.list("alert")
    assert (alert.output["run_id"], alert.output["workflow"], alert.output["error"]["step"]) == (run.id, "w", "s")
    assert heard == []


def test_a_failing_handler_of_failures_does_not_multiply(app, cloud):
    page = app.workflow("page")(lambda step, _: 1 / 0)
    app.workflow("alert", on="crux.run.failed")(lambda step, event: step.invoke("page", page))
    page.trigger()
    cloud.drain()
    assert len(list(app.runs.list("alert"))) == 1 + 2 + 4
