"""A run that a deploy doesn't fit goes on with the build that it last ran on."""

import asyncio
import io
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import pairwise

import boto3
import pytest
from botocore.exceptions import ReadTimeoutError
from pydantic import BaseModel

from crux_cloud import App, ConfigError, SignalError, StepError, current_attempt
from crux_cloud.testing import LocalCloud
from tests.support import failing, items, kill_worker, through_deaths, traces_of
from tests.workflows.support import is_clean


class Approval(BaseModel):
    by: str


class Shop:
    """Releases of one app. Each but `old` takes a step before the others, which no run under way has recorded."""

    def __init__(self, local_cloud):
        self._local_cloud = local_cloud
        self.log = []

    def release(self, version, body, *, inserts=None, concurrency=1, has_workflow=True, more=None, **options):
        app = App("shop")
        app.version, app.slots = version, app.limit("slots", concurrency=concurrency)
        app.note = lambda step, name, **options: step.run(name, partial(self.note, version, name), **options)
        if more:
            more(app)

        def whole_body(step, given):
            if version != "old" if inserts is None else inserts:
                app.note(step, "inserted")
            return body(app, step, given)

        if has_workflow:
            options = {name: value(app) if name == "limit" else value for name, value in options.items()}
            app.order = app.workflow("order", **options)(whole_body)
        return app

    def note(self, version, name):
        self.log.append(f"{version} {name}")
        return name

    def start(self, body, input=None, *, new=None, **options):
        """Start a run on the old code, and deploy code that doesn't fit it once it waits."""
        self.old = self.release("old", body, **options)
        self.cloud = self._local_cloud(self.old)
        run = self.old.order.trigger(input)
        self.cloud.drain()
        self.new = self.release("new", body, **options | (new or {}))
        self.cloud.deploy(self.new)
        return run.id

    def get(self, run_id):
        return self.old.runs.get(run_id)


@pytest.fixture
def shop(local_cloud):
    return Shop(local_cloud)


def napping(app, step, _):
    app.note(step, "first")
    step.sleep("nap", "1h")
    app.note(step, "second")
    step.sleep("nap", "1h")
    app.note(step, "third")
    return app.version


def invokes(requests):
    return [request.params["FunctionName"].partition(":")[2] for request in requests if request.operation == "Invoke"]


def test_an_old_run_finishes_on_its_build_and_a_new_one_on_the_deployed_code(shop):
    old = shop.start(napping)
    assert shop.get(old).pinned_to is None  # Nothing has woken it yet.
    new = shop.new.order.trigger().id
    shop.cloud.advance("1h")
    assert (shop.get(old).status, shop.get(old).pinned_to, shop.get(new).pinned_to) == ("waiting", "1", None)
    shop.cloud.advance("1h")
    assert [(shop.get(id).output, shop.get(id).pinned_to) for id in (old, new)] == [("old", "1"), ("new", None)]
    assert [each for each in shop.log if each.startswith("old")] == ["old first", "old second", "old third"]
    assert shop.cloud.client().runs.get(old).pinned_to == "1"
    assert is_clean(shop.cloud)


def test_a_build_that_was_refused_is_not_tried_at_every_wake_up(shop):
    calls = Counter()

    def body(app, step, given):
        calls[app.version] += 1
        return napping(app, step, given)

    shop.start(body, new={"inserts": False})
    shop.cloud.deploy(
        shop.release("renamed", lambda app, step, _: calls.update(["renamed"]) or step.sleep("x", 1), inserts=False)
    )
    with shop.cloud.record() as requests:
        shop.cloud.advance("2h")
    assert (calls["renamed"], invokes(requests)) == (1, ["1", "1"])


def test_a_run_that_is_not_pinned_makes_the_same_requests_after_a_deploy(local_cloud):
    def operations(deploy):
        shop = Shop(local_cloud)
        app = shop.release("old", napping)
        with LocalCloud(app) as cloud:
            app.order.trigger()
            cloud.drain()
            deploy(cloud, shop.release("new", napping, inserts=False))
            with cloud.record() as requests:
                cloud.advance("3h")
        return [request.operation for request in requests if request.function == "worker"]

    def cold_start(cloud, _app):
        cloud._stack.functions["worker"].stop()

    assert operations(LocalCloud.deploy) == operations(cold_start)


def test_it_comes_back_when_a_later_deploy_fits(shop):
    run = shop.start(napping)
    shop.cloud.advance("1h")
    shop.cloud.deploy(shop.release("rolled back", napping, inserts=False))
    shop.cloud.advance("1h")
    assert (shop.get(run).output, shop.get(run).pinned_to) == ("rolled back", None)
    assert shop.log == ["old first", "old second", "rolled back third"]


def test_it_falls_back_on_the_last_build_that_it_ran_on(shop):
    run = shop.start(napping, new={"inserts": False})
    shop.cloud.advance("1h")
    shop.cloud.deploy(shop.release("fitting, but never run", napping, inserts=False))
    shop.cloud.deploy(shop.release("newest", napping))
    shop.cloud.advance("1h")
    assert (shop.get(run).output, shop.get(run).pinned_to) == ("new", "2")


@pytest.mark.parametrize("dies", [False, True])
def test_a_deploy_in_the_middle_of_a_step(shop, local_cloud, dies):
    def deploy_once():
        if cloud._stack.functions["worker"].build.number == 1:
            cloud.deploy(shop.release("new", body))
            if dies:
                kill_worker()

    def body(app, step, _):
        app.note(step, "first")
        step.run("slow", deploy_once)
        step.sleep("nap", "1h")
        return app.version

    app = shop.release("old", body)
    cloud = local_cloud(app)
    run = app.order.trigger()
    through_deaths(cloud, timedelta(hours=2))
    assert (app.runs.get(run.id).output, shop.log) == ("old", ["old first"])


CHANGES = {
    "raises too soon": lambda step, _: {}["typo"],
    "changes a step's kind": lambda step, _: step.sleep("first", 1),
    "refuses the input": lambda step, given: Approval(by=given),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_kind_of_misfit_pins(shop, change):
    run = shop.start(napping)
    shop.cloud.deploy(shop.release("new", lambda _app, *given: CHANGES[change](*given), inserts=False))
    shop.cloud.advance("2h")
    assert shop.get(run).output == "old"


def test_a_model_that_refuses_a_recorded_result_pins(shop):
    class Stricter(Approval):
        reason: str

    def body(app, step, _):
        step.run("ask", dict, {"by": "kim"}, returns=Approval if app.version == "old" else Stricter)
        return napping(app, step, _)

    run = shop.start(body, new={"inserts": False})
    shop.cloud.advance("2h")
    assert shop.get(run).output == "old"


def test_a_run_without_steps_is_pinned_if_its_input_is_refused(local_cloud):
    def release(annotation):
        app = App("shop")

        def body(step, given):
            step.sleep("nap", "1h")
            return str(given)

        body.__annotations__ = {"given": annotation}
        app.order = app.workflow("order", limit=app.limit("one", concurrency=1))(body)
        return app

    old = release(str)
    cloud = local_cloud(old)
    runs = [old.order.trigger(name) for name in "ab"]
    cloud.drain()
    cloud.deploy(release(int))
    cloud.advance("2h")
    assert [old.runs.get(run.id).output for run in runs] == ["a", "b"]


def test_changed_code_records_nothing_before_the_misfit_is_found(shop):
    """Or the old build wouldn't fit the run any more."""

    def body(app, step, _):
        def early(step):
            step.wait_for_event("go", "go")
            step.sleep(f"{app.version} nap", "1h")

        step.race("race", {"early": early, "late": lambda step: step.sleep(f"{app.version} timer", "1d")})
        return app.version

    run = shop.start(body, new={"inserts": False})
    shop.old.emit("go", {})
    shop.cloud.advance("2h")
    assert shop.get(run).output == "old"


def test_a_task_that_is_no_longer_started_pins_a_run_that_has_no_work(local_cloud):
    def release(names):
        app = App("shop")

        @app.workflow("order")
        async def order(step, _):
            await asyncio.gather(*(step.wait_for_event(name, name) for name in names))
            return names

        app.order = order
        return app

    old = release("ab")
    cloud = local_cloud(old)
    run = old.order.trigger()
    cloud.drain()
    cloud.deploy(release("a"))
    for name in "ba":
        old.emit(name, {})
        cloud.drain()
    assert old.runs.get(run.id).output == "ab"


def test_a_misfit_that_shows_only_at_a_names_second_use_still_has_its_build(shop):
    def body(app, step, _):
        first, second = "ab" if app.version == "old" else "ba"
        prices = [step.run("price", str, first)]
        step.sleep("nap", "1h")
        step.sleep("nap", "1h")
        return [*prices, step.run("price", str, second)]

    run = shop.start(body, new={"inserts": False})
    shop.cloud.advance("2h")
    assert (shop.get(run).output, shop.get(run).pinned_to) == (["a", "b"], "1")


@pytest.mark.parametrize("has_workflow", [True, False])
@pytest.mark.parametrize("how", ["cancel", "cancel once pinned", "cancel_on", "timeout"])
def test_it_is_stopped_and_undone_by_its_own_code(shop, how, has_workflow):
    def body(app, step, _):
        app.note(step, "charge", undo=lambda _: shop.note(app.version, "refund"))
        step.sleep("nap", "1h")
        step.sleep("nap", "1d")

    run = shop.start(body, timeout="3h", cancel_on=lambda _: "stop", new={"has_workflow": has_workflow})
    if how != "cancel":
        shop.cloud.advance("2h")
    if how.startswith("cancel_on"):
        shop.new.emit("stop", {})
    elif how != "timeout":
        shop.new.runs.cancel(run)
    shop.cloud.advance("3h")
    assert (shop.get(run).error.code, shop.log) == (
        "timed_out" if how == "timeout" else "cancelled",
        ["old charge", "old refund"],
    )
    assert is_clean(shop.cloud)


@pytest.mark.parametrize("has_workflow", [True, False])
@pytest.mark.parametrize("is_pinned_yet", [True, False])
def test_its_own_code_checks_its_answers(shop, has_workflow, is_pinned_yet):
    tokens = []

    def body(app, step, _):
        question = step.question("approve", returns=Approval if app.version == "old" else int)
        tokens.append(question.token)
        step.sleep("nap", "1h")
        return step.wait_for_answer("approval", question).value.by

    run = shop.start(body, new={"has_workflow": has_workflow})
    shop.cloud.advance("1h" if is_pinned_yet else 0)
    refusal = shop.cloud.http("POST", f"/answers/{tokens[0]}", json=7, signed=False)
    assert refusal.status_code == 422
    with pytest.raises(SignalError) as error:
        shop.new.answer(tokens[0], {"by": 7})
    assert [issue.path for issue in error.value.issues] == ["by"]
    assert not shop.new.answer(tokens[0], Approval(by="kim")).duplicate
    assert shop.cloud.client().answer(tokens[0], {"by": "kim"}).duplicate
    shop.cloud.advance("1h")
    assert shop.get(run).output == "kim"


@pytest.mark.parametrize("code", ["TooManyRequestsException", "ENINotReadyException"])
def test_the_check_of_an_answer_outlasts_a_build_that_is_not_ready(shop, code):
    tokens = []

    def body(_app, step, _):
        question = step.question("approve", returns=Approval)
        tokens.append(question.token)
        return step.wait_for_answer("approval", question).value.by

    run = shop.start(body)
    errors = [code, code]

    def not_ready(request, send):
        return request.fail(errors.pop()) if request.operation == "Invoke" and errors else send()

    with shop.cloud.intercept(not_ready):
        shop.new.answer(tokens[0], {"by": "kim"})
    shop.cloud.drain()
    assert (errors, shop.get(run).output) == ([], "kim")


def test_an_answer_is_refused_if_no_code_is_left_to_check_it(shop):
    tokens = []

    def body(_app, step, _):
        question = step.question("approve", returns=Approval)
        tokens.append(question.token)
        step.wait_for_answer("approval", question)

    shop.start(body)
    shop.cloud.deploy(shop.new, keep=False)
    with pytest.raises(ConfigError, match="no longer asks"):
        shop.new.answer(tokens[0], {"by": "kim"})


def test_its_predicates_are_its_own(shop):
    def body(app, step, _):
        large = app.paid.when(lambda payload: payload["amount"] > (100 if app.version == "old" else 0))
        return step.wait_for_event("paid", large).payload["amount"]

    run = shop.start(body, more=lambda app: setattr(app, "paid", app.signal("paid")))
    for amount in (5, 500):
        shop.new.emit("paid", {"amount": amount})
        shop.cloud.drain()
    assert shop.get(run).output == 500


def test_it_can_be_erased(shop):
    def body(app, step, name):
        step.run(f"greet {name}", str, name, undo=lambda _: shop.note(app.version, "undo"))
        step.sleep(f"nap {name}", "1h")
        step.sleep(f"nap {name}", "1d")

    run = shop.start(body, "adalovelace")
    shop.cloud.advance("1h")
    assert shop.get(run).pinned_to == "1"
    job = shop.new.runs.erase(run, cancel=True)
    shop.cloud.advance("1h")
    assert (shop.get(job.id).status, shop.get(run).status, shop.log) == ("completed", "cancelled", ["old undo"])
    assert traces_of(shop.cloud, "adalovelace") == []


@pytest.mark.parametrize("has_workflow", [True, False])
def test_it_keeps_to_todays_limits(shop, has_workflow):
    def body(app, step, _):
        step.sleep("nap", "1h")
        for _ in range(3):
            step.run("call", lambda: starts.append(shop.cloud.now), limit=app.calls)

    def limits(app):
        app.calls = app.limit("calls", **{"rate": "1/10m"} if app.version == "new" else {"concurrency": 5})

    starts = []
    run = shop.start(body, more=limits, new={"has_workflow": has_workflow})
    shop.cloud.advance("2h")
    assert shop.get(run).status == "completed"
    assert [(later - earlier).total_seconds() for earlier, later in pairwise(starts)] == [600, 600]


def test_a_limit_that_was_removed_holds_it_no_longer(shop):
    def body(app, step, _):
        step.sleep("nap", "1h")
        return [step.run("call", int, limit=app.calls) for _ in range(3)]

    def limits(app):
        app.calls = app.limit("calls" if app.version == "old" else "others", rate="1/1d")

    run = shop.start(body, more=limits)
    shop.cloud.advance("1h")
    assert shop.get(run).output == [0, 0, 0]


@pytest.mark.parametrize("is_deployed", [True, False])
def test_its_children_and_its_successor_start_on_the_deployed_code_if_that_has_them(shop, is_deployed):
    def child(app):
        if app.version == "old" or is_deployed:
            app.child = app.workflow("child")(lambda step, _: app.version)

    def body(app, step, of_the_child):
        if of_the_child:
            return [of_the_child, app.version]
        step.sleep("nap", "1h")
        step.continue_as_new(step.invoke("child", app.child))

    run = shop.start(body, more=child, new={"has_workflow": is_deployed})
    shop.cloud.advance("1h")
    assert shop.old.runs.wait(run, 0) == ["new" if is_deployed else "old"] * 2


def test_its_events_trigger_only_the_deployed_workflows(shop):
    def listener(app):
        app.workflow(f"{app.version}-listener", on="shipped")(lambda step, event: None)

    def body(_app, step, _):
        step.sleep("nap", "1h")
        step.emit("tell", "shipped", {})

    shop.start(body, more=listener)
    shop.cloud.advance("1h")
    assert [(run.workflow, run.status) for run in shop.new.runs.list()] == [
        ("new-listener", "completed"),
        ("order", "completed"),
    ]


@pytest.mark.parametrize("has_workflow", [True, False])
@pytest.mark.parametrize("was_pinned", [True, False])
def test_a_run_whose_build_is_gone_fails_and_frees_its_slot_and_key(shop, was_pinned, has_workflow):
    options = {"limit": lambda app: app.slots, "key": lambda _: "k", "on_conflict": "queue"}
    run = shop.start(napping, new={"has_workflow": has_workflow}, **options)
    shop.cloud.advance("1h" if was_pinned else 0)
    shop.cloud.deploy(shop.new, keep=False)
    shop.cloud.advance("1h")
    failed = shop.get(run)
    assert (failed.status, failed.error.code, failed.error.is_bug, failed.pinned_to) == (
        "failed",
        "code_changed",
        True,
        None,
    )
    assert "build 1 is gone" in failed.error.message
    assert items(shop.cloud, "ticket") == []

    shop.cloud.deploy(shop.release("restored", napping, inserts=False, **options))
    shop.old.runs.retry(run)
    shop.cloud.advance("2h")
    assert shop.get(run).output == "restored"


def test_a_failed_run_is_retried_on_its_build(shop):
    def body(app, step, _):
        step.run("flaky", lambda: outcomes.pop(), retries=0)
        return app.version

    outcomes = []
    run = shop.start(body)
    outcomes.append("fine")
    shop.new.runs.retry(run)
    shop.cloud.drain()
    assert shop.get(run).output == "old"


def test_a_run_from_release_0_2_has_no_build(shop):
    run = shop.start(napping)
    boto3.client("dynamodb").update_item(
        TableName=shop.cloud.table_name,
        Key={"pk": {"S": f"run#{run}"}, "sk": {"S": "run"}},
        UpdateExpression="REMOVE builds",
    )
    shop.cloud.advance("1h")
    assert (shop.get(run).error.code, "gone" in shop.get(run).error.message) == ("code_changed", False)
    shop.cloud.deploy(shop.release("newer", napping))
    shop.new.runs.retry(run)
    with shop.cloud.record() as requests:
        shop.cloud.drain()
    assert (shop.get(run).status, invokes(requests)) == ("failed", [])


def function_error(*_):
    return {"StatusCode": 200, "FunctionError": "Unhandled", "Payload": io.BytesIO(b'{"errorType": "ImportError"}')}


def unanswered(_request, send):
    send()
    raise ReadTimeoutError(endpoint_url="lambda")


FAULTS = {
    "throttled": lambda request, _: request.fail("TooManyRequestsException", status=429),
    "denied": lambda request, _: request.fail("AccessDeniedException", status=403),
    "crashed": function_error,
    "unanswered": unanswered,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_error_of_lambdas_is_not_taken_for_a_build_that_is_gone(shop, fault):
    run = shop.start(napping)
    with failing(shop.cloud, "Invoke", FAULTS[fault], times=3):
        shop.cloud.advance("3h")
    assert (shop.get(run).output, shop.log) == ("old", ["old first", "old second", "old third"])


def test_a_build_that_never_starts_fails_its_runs_in_the_end(shop):
    run = shop.start(napping)
    with failing(shop.cloud, "Invoke", function_error, times=1000):
        shop.cloud.advance("12h")
    error = shop.get(run).error
    assert (error.code, "pinned to build 1" in error.message, "ImportError" in error.message) == ("stalled", True, True)
    shop.new.runs.retry(run)
    shop.cloud.advance("2h")
    assert shop.get(run).output == "old"


def test_an_earlier_build_has_no_more_time_than_the_deployed_one_will_wait(shop):
    def body(_app, step, _):
        step.sleep("nap", "1h")
        return step.run("time", lambda: (current_attempt().deadline - shop.cloud.now).total_seconds())

    def slow_to_pass_on(request, send):
        if request.operation == "UpdateItem" and "refused_by" in items(shop.cloud, "run")[0] and not delays:
            delays.append(shop.cloud.skip("100s"))
        return send()

    delays = []
    run = shop.start(body)
    with shop.cloud.intercept(slow_to_pass_on):
        shop.cloud.advance("2h")
    assert 150 < shop.get(run).output < 200


@pytest.mark.parametrize("stopped_in", ["a sleep", "a child with an undo", "a step with an undo that has failed"])
def test_an_edit_to_the_loser_of_a_race_keeps_no_step_from_being_undone(local_cloud, stopped_in):
    undone = []

    def refuse():
        raise ConnectionError

    def release(*, checks_first):
        app = App("test")
        child = app.workflow("child")(lambda step, _: step.sleep("slow", "1d"))

        def slow(step):
            if checks_first:
                step.run("check", int)
            if stopped_in == "a child with an undo":
                step.invoke("child", child, undo=undone.append)
            elif stopped_in == "a step with an undo that has failed":
                with suppress(StepError):
                    step.run("refused", refuse, retries=0, undo=undone.append)
            step.sleep("slow", "1d")

        @app.workflow("w")
        def body(step, _):
            step.race("race", {"slow": slow, "quick": lambda step: step.sleep("quick", 1)})
            step.run("book", str, "room", undo=undone.append)
            step.sleep("first", "1h")
            step.sleep("second", "1d")

        return app, body

    old, body = release(checks_first=False)
    cloud = local_cloud(old)
    run = body.trigger()
    cloud.advance("1m")
    new, _ = release(checks_first=True)
    cloud.deploy(new)
    cloud.advance("2h")
    new.runs.cancel(run.id)
    cloud.drain()
    assert (new.runs.get(run.id).status, undone) == ("cancelled", ["room"])
