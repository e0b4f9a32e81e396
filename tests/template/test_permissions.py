"""No role grants what its function never uses. That none lacks anything is checked after every test, in conftest."""

from crux_cloud._app import runtime_of
from tests.permissions import covers, grants, missing, needs_by_function
from tests.support import failing, relay, work

LARGE = "x" * 100_000


def outage(request, send, errors):
    """The worker's requests to the table get these answers, and the last for ever."""
    is_affected = (request.function, request.service) == ("worker", "dynamodb")
    error = is_affected and (errors.pop(0) if len(errors) > 1 else errors[0])
    return request.fail(error) if error else send()


def test_every_granted_action_is_used(app, cloud):
    app.webhook("hook", scheme="github", secret_parameter="/webhooks/hook")
    app.workflow("nightly", cron="0 0 * * *")(lambda step, _: None)
    app.workflow("picky", on=app.signal("big").when(n=0))(lambda step, event: None)
    limited = app.workflow("limited", limit=app.limit("l", concurrency=1))(lambda step, _: None)
    waiter = app.workflow("waiter")(lambda step, name: step.wait_for_event("w", name, match={"n": 1}))

    @app.workflow("crowded")
    def crowded(step, _):
        """It has more waiters than fit in its end, so whoever cancels it removes them on a condition."""
        step.all("all", [lambda step, n=n: step.wait_for_event("w", "never", match={"n": n}) for n in range(26)])

    def arm_across_an_emit(name):
        """Leaves a waiter, and a large event that is in the log but not in the waiter's channel."""
        run = waiter.trigger(name)
        relay(cloud)

        def register_meanwhile(_request, send):
            work(cloud)
            return send()

        with failing(cloud, "TransactWriteItems", register_meanwhile, function=None):
            app.emit(name, {"n": 2, "text": LARGE})
        return run.id

    def use_the_library(name, run_id):
        for _ in range(2):
            app.emit(name, {"n": 1, "text": LARGE}, idempotency_key="k")
        app.runs.cancel(run_id)
        list(app.runs.list("waiter"))

    app.subscriber("user", on="go.subscribers")(lambda event: use_the_library(*event.payload))
    app.subscriber("failing", on="go.subscribers")(lambda event: 1 / 0)
    app.source("go.ingest")(lambda event: use_the_library(*event.payload))
    in_a_step = app.workflow("user")(lambda step, given: step.run("s", use_the_library, *given))

    def over_http(name, run_id):
        for _ in range(2):
            cloud.http("POST", f"/events/{name}", json={"n": 1, "text": LARGE}, headers={"Idempotency-Key": "k"})
        cloud.http("POST", f"/runs/{run_id}/cancel")
        cloud.http("GET", "/runs")
        cloud.webhook("hook", {}, type="ping")

    tokens = []

    @app.workflow("asks")
    def asks(step, _):
        question = step.question("q", returns=int)
        step.run("mail", tokens.append, question.token)
        step.wait_for_answer("a", question)

    def answer_pinned_runs():
        """Only the build that asked can check these answers."""
        for _ in range(3):
            asks.trigger()
        cloud.drain()
        later = type(app)("test")
        later.subscriber("answer", on="go")(lambda event: later.answer(tokens[0], 1))
        later.source("go.ingest")(lambda event: later.answer(tokens[1], 1) and None)
        cloud.deploy(later)
        later.emit("go")
        cloud.invoke("ingest", {"name": "go.ingest"})
        cloud.http("POST", f"/answers/{tokens[2]}", json=1)
        cloud.drain()

    def delete_a_schedule_as_it_ticks():
        """The sweeper has copied its large input by then."""
        app.schedules.put("s", "nightly", cron="* * * * *", input=LARGE)
        cloud.skip("1m")
        with failing(cloud, "PutObject", lambda _, send: (app.schedules.delete("s"), send())[1], function="sweeper"):
            cloud.invoke("sweeper", {})

    with cloud.record() as requests:
        for name, start in {
            "api": over_http,
            "ingest": lambda *given: cloud.invoke("ingest", {"name": "go.ingest", "payload": given}),
            "subscribers": lambda *given: app.emit("go.subscribers", given),
            "worker": lambda *given: in_a_step.trigger(given),
        }.items():
            doomed = crowded.trigger().id
            cloud.drain()
            arm_across_an_emit(name)
            cloud.take_records()
            start(name, doomed)
            cloud.drain()
        cloud.invoke("ingest", {"name": "not a name"})
        delete_a_schedule_as_it_ticks()

        arm_across_an_emit("settled")
        waiter.trigger("crossed")
        relay(cloud)
        with failing(
            cloud, "TransactWriteItems", lambda _, send: app.emit("crossed", {"n": 1}) and send(), 1, "worker"
        ):
            work(cloud)
        type(app)("older").emit("big", {"n": 0, "text": LARGE})
        cloud.drain()

        arm_across_an_emit("swept")
        waiter.trigger("lost")
        cloud.take_records()
        cloud.advance("1d")

        for errors in (["ThrottlingException"], [None, "ThrottlingException"]):  # Before the claim, and after it.
            waiter.trigger("faulted")
            with cloud.intercept(lambda request, send, errors=errors: outage(request, send, errors)):
                cloud.drain()
            cloud.advance("1m")
        for _ in range(100):
            waiter.trigger("batch")
        limited.trigger()
        app.erase("big", match={})
        runtime_of(app).jobs.migrate()
        cloud.advance("15m")
        cloud.advance(8 * 86_400 - cloud.now.timestamp() % 86_400)  # The dead letters are now old.
        cloud.invoke("sweeper", {})
        answer_pinned_runs()

    used = needs_by_function(requests)
    assert missing(cloud, requests) == set()
    assert {
        (function, *grant)
        for function in cloud._stack.functions
        for grant in grants(cloud, function, without=["AppAccess"])  # That one is the user's.
        if not any(covers(grant, need) for need in used[function])
    } == set()
