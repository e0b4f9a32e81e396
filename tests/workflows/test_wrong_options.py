"""An option of the wrong kind is refused at once, with a `ConfigError` that names the cause and the remedy."""

import re
from datetime import UTC, datetime
from functools import partial, wraps

import pytest

from crux_cloud import App, Batch, Client, ConfigError, Debounce, Retry

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


def nothing(step, given=None):
    return None


def declare(app, **options):
    return app.workflow("w", **options)(nothing)


def a_limit(app):
    return app.limit("l", concurrency=1)


AT_DECLARATION = [
    (lambda app: App("a", table=object()), "table= of App must be text, not object. Give the table's name"),
    (lambda app: App("a", stack=True), "stack= of App must be text"),
    (lambda app: App("a", max_depth="5"), "whole number"),
    (lambda app: App("a", region="eu-west-1"), r"App has no option 'region'. It takes \(name, table=, bucket="),
    (lambda app: App(), "App was given the wrong arguments.*'name'"),
    (lambda app: Client(url="https://example.com", api_key=b"k"), "api_key= of Client must be text, not bytes"),
    (lambda app: Client(url="http://127.0.0.1").runs.list(status=["failed"]), "not a status. Use one of"),
    (lambda app: app.runs.list(status="done"), "not a status. Use one of"),
    (lambda app: app.signal("s", durable="no"), "durable= must be True or False, not 'no'"),
    (lambda app: app.erase("e", {}, dry_run=None), "dry_run= must be True or False"),
    (lambda app: app.signal("s", durable=None), "durable= must be True or False, not None"),
    (lambda app: app.runs.erase("id", cancel="no"), "cancel= must be True or False"),
    (lambda app: app.events.replay("e", to="w", since=NOON, dry_run=[]), "dry_run= must be True or False"),
    (lambda app: app.workflow(nothing), r"Write @app.workflow\('name'\)"),
    (lambda app: app.workflow("other")(declare(app)), "not Workflow. Put one @app.workflow"),
    (lambda app: declare(app, concurrency=5), "no option 'concurrency'.*limit=app.limit"),
    (lambda app: declare(app, limit=5), "not 5. Declare one, such as app.limit"),
    (lambda app: declare(app, limit=Retry()), "takes what app.limit returns"),
    (lambda app: declare(app, retries="3"), "whole number, 0 or more, or a Retry, not '3'"),
    (lambda app: declare(app, timeout=NOON), "not a duration. Give"),
    (lambda app: declare(app, version="2"), "whole number"),
    (lambda app: declare(app, on=5), "not text. Use a name"),
    (lambda app: declare(app, on="e", batch=Debounce("1s")), "batch= of workflow 'w' is of type Debounce. Give"),
    (lambda app: declare(app, on="e", batch=Retry()), r"of type Retry.*batch=Batch\(size, within\)"),
    (lambda app: declare(app, on="e", debounce="5s"), r"of type str. Give debounce=Debounce\(quiet\)"),
    (lambda app: declare(app, key="user"), "key= of workflow 'w' must be a function, not str. Give one such as lambda"),
    (lambda app: declare(app, key=lambda step, given: ""), "must take one argument. Give a function such as"),
    (lambda app: declare(app, tags={"team": "a"}), "tags= of workflow 'w' must be a function, not dict. Give one"),
    (lambda app: declare(app, cancel_on=app.signal("s")), "must be a function, not Signal. Give one such as"),
    (lambda app: declare(app, cron="0 3 * * *", timezone=UTC), "not a time zone. Use a name"),
    (lambda app: declare(app, key=str, on_conflict=["skip"]), "'skip', 'replace' or 'queue'"),
    (lambda app: declare(app).trigger(order=1), "trigger has no option 'order'.*input as one value"),
    (lambda app: declare(app).trigger(1, 2), "trigger was given the wrong arguments"),
    (lambda app: declare(app).trigger(delay=NOON), "not a duration. Give"),
    (lambda app: declare(app).trigger(tags="vip"), "of type str. Give a dict"),
    (lambda app: app.step(declare(app)), "not the workflow 'w'. Call that with step.invoke"),
    (lambda app: app.step(limit=5)(nothing), "not 5. Declare one"),
    (lambda app: app.step(at_most_once="no")(nothing), "at_most_once= must be True or False"),
    (lambda app: app.step(undo=lambda: None)(nothing), "undo= must take one argument"),
    (lambda app: app.step(returns=[int])(nothing), r"returns= takes a type, such as Order or list\[Order\]"),
    (lambda app: app.step(retry=3)(nothing), "no option 'retry'.*The options are retries"),
    (lambda app: app.limit("m", concurrency=a_limit(app)), "whole number from 1 to 1,000, not <Limit"),
    (lambda app: app.limit("m", rate=10), "not a rate. Give a count and a span"),
    (lambda app: app.limit("m", concurrency=1, key=str), r"no option 'key'.*\.per\(key\)"),
    (lambda app: Retry(max_attempts=3), r"no option 'max_attempts'. It takes \(attempts, first"),
    (lambda app: Retry("3"), "whole number"),
    (lambda app: Retry(on=ValueError()), "takes a class of exception"),
    (lambda app: Batch(5), "Batch was given the wrong arguments.*'within'"),
    (lambda app: Batch("1m", 5), "size of a Batch must be a whole number"),
    (lambda app: Batch(5, "1m", key="user"), "must be a function, not str. Give one such as lambda event"),
    (lambda app: Debounce("1s", within="1m"), r"no option 'within'. It takes \(quiet, key, max_wait\)"),
]


@pytest.mark.parametrize(("mistake", "message"), AT_DECLARATION, ids=[message for _, message in AT_DECLARATION])
def test_outside_a_run(app, mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake(app)


IN_A_BODY = [
    (lambda step, limit, child: step.all("s", [], limit=limit), "number of branches.*Limit goes on the steps inside"),
    (lambda step, limit, child: step.all("s", [], limit=[limit]), "limit= of step.all is a number of branches"),
    (lambda step, limit, child: step.all("s", [], concurrency=limit), "concurrency= of step.all is a number of"),
    (lambda step, limit, child: step.all("s", [], limit=None), "whole number, 1 or more, not None"),
    (lambda step, limit, child: step.all("s", [], fail_fast="no"), "fail_fast= of step.all must be True or False"),
    (lambda step, limit, child: step.all("s", [], return_exceptions=[KeyError]), "must be True or False"),
    (lambda step, limit, child: step.all("s", [], retries=3), "no option 'retries'.*on the steps inside"),
    (lambda step, limit, child: step.all("s", nothing), "needs a list of branches, not function"),
    (lambda step, limit, child: step.all("s", {"a": nothing}), "needs a list of branches, not dict"),
    (lambda step, limit, child: step.all("s", nothing, nothing), "step.all was given the wrong arguments"),
    (lambda step, limit, child: step.all("s", [child]), "not Workflow. Give lambda step: step.invoke"),
    (lambda step, limit, child: step.all("s", [lambda: 1]), "must take one argument, which is its own step"),
    (lambda step, limit, child: step.race("s", [nothing]), "needs a dict of one or more labels"),
    (lambda step, limit, child: step.race("s", {"a": 1}), "not int. Give lambda step: step.run"),
    (lambda step, limit, child: step.race("s", {"a": nothing}, timeout="1m"), "add a branch that calls step.sleep"),
    (lambda step, limit, child: step.run("s", child), "not the workflow 'child'. Call that with step.invoke"),
    (lambda step, limit, child: step.run("s", int, limit=5), "not 5. Declare one"),
    (lambda step, limit, child: step.run("s", int, retries="3"), "or a Retry, not '3'"),
    (lambda step, limit, child: step.run("s", int, undo=child), "undo= must be a function, not Workflow. Give one"),
    (lambda step, limit, child: step.run("s", int, returns={"id": 1}), "returns= takes a type"),
    (lambda step, limit, child: step.invoke("s", nothing), "not function. To call a function, use step.run"),
    (lambda step, limit, child: step.invoke("s", child, timeout="1h"), "to the child's @app.workflow"),
    (lambda step, limit, child: step.invoke("s", child, tags="vip"), "of type str. Give a dict"),
    (lambda step, limit, child: step.wait_for_event("s", "e", order=1), "no option 'order'.*match="),
    (lambda step, limit, child: step.wait_for_event("s", child), "of type Workflow, not text. Use a name"),
    (lambda step, limit, child: step.wait_for_event("s", "e", match="order"), "dict"),
    (lambda step, limit, child: step.wait_for_event("s", "e", match=bool), "dict"),
    (lambda step, limit, child: step.wait_for_event("s", "e", since="1h"), "datetime"),
    (lambda step, limit, child: step.wait_for_event("s", "e", timeout=NOON), "not a duration. Give"),
    (lambda step, limit, child: step.wait_for_answer("s", "token"), "needs a question, as step.question returns it"),
    (lambda step, limit, child: step.wait_for_answer("s", None, returns=int), r"goes in step.question\(returns=\)"),
]


@pytest.mark.parametrize("is_async", [False, True], ids=["plain", "async"])
def test_in_a_body(app, cloud, subtests, is_async):
    limit = a_limit(app)
    child = app.workflow("child")(nothing)

    def plain(step, number):
        IN_A_BODY[number][0](step, limit, child)

    async def awaiting(step, number):
        await IN_A_BODY[number][0](step, limit, child)

    workflow = app.workflow("w")(awaiting if is_async else plain)
    ids = [workflow.trigger(number).id for number in range(len(IN_A_BODY))]
    cloud.drain()
    for run_id, (_, message) in zip(ids, IN_A_BODY, strict=True):
        with subtests.test(message):
            run = app.runs.get(run_id)
            assert (run.error.cause_type, run.error.is_bug, run.steps) == ("ConfigError", True, [])
            assert re.search(message, run.error.message), run.error.message


def test_a_type_error_of_a_branch_stays_as_it_is(app, cloud):
    run = app.workflow("w")(lambda step, _: step.all("s", [lambda step: len(5)])).trigger()
    cloud.drain()
    assert app.runs.get(run.id).error.cause_type == "TypeError"


def test_any_callable_that_takes_one_argument_is_accepted(app):
    def of_two(tenant, given):
        return tenant

    injecting = wraps(of_two)(lambda *args: of_two("t", *args))
    for number, key in enumerate([str, partial(of_two, "t"), injecting, lambda given, extra=1: "", lambda given=1: ""]):
        app.workflow(f"w{number}", key=key)(nothing)


def test_options_that_cannot_be_misread_are_accepted(app, cloud):
    def branch(step):
        return step.run("inner", lambda: [1], returns="list[int]", at_most_once=1)

    def body(step, _):
        return step.all("s", {branch: "label"}, fail_fast=None, return_exceptions=0)

    run = app.workflow("w")(body).trigger()
    cloud.drain()
    assert app.runs.get(run.id).output == [[1]]
