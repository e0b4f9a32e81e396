"""Users' tests on a local cloud come out the same each time."""


def test_without_faults_runs_start_in_the_order_of_their_triggers(app, cloud):
    started = []
    workflow = app.workflow("w")(lambda step, number: step.run("note", started.append, number))
    for number in range(100):
        workflow.trigger(number)
    cloud.drain()
    assert started == list(range(100))
