"""`cloud.mock`."""

import asyncio
from functools import partial
from unittest.mock import AsyncMock, Mock

import pytest

from crux_cloud import ConfigError, NonRetryableError, current_attempt
from crux_cloud.testing import LocalCloud
from tests.workflows.support import Total, finish


def charge(order, amount=0):
    return "real"


def refund(payment):
    raise AssertionError("The real refund was called.")


def decline():
    raise NonRetryableError


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
@pytest.mark.parametrize("by", ["function", "name"])
@pytest.mark.parametrize("form", ["run", "declared", "declared, given to run", "async body"])
def test_a_step_is_mocked_by_its_function_or_its_name(app, cloud, form, by, kind):
    declared, replacement = app.step(charge), kind(return_value="mock")

    async def awaiting(step, _):
        return await declared("o", amount=5)

    fn, body = {
        "run": (charge, lambda step, _: step.run("charge", partial(charge, amount=5), "o")),
        "declared": (declared, lambda step, _: declared("o", amount=5)),
        "declared, given to run": (declared, lambda step, _: step.run("pay", partial(declared, amount=5), "o")),
        "async body": (declared, awaiting),
    }[form]
    cloud.mock(fn if by == "function" else "charge", replacement)

    assert finish(app, cloud, body, after=0).output == "mock"
    replacement.assert_called_once_with("o", amount=5)


@pytest.mark.parametrize("undo", [refund, "undo charge"])
def test_it_stays_a_step_with_its_retries_undo_limit_and_middleware(app, cloud, tickets, undo):
    surrounded, held, refunds, limit = [], [], [], app.limit("payments", concurrency=1)
    app.middleware(lambda attempt: (yield surrounded.append(attempt.name)))

    def shaky(order):
        held.append(tickets()[0])
        if current_attempt().number == 1:
            raise OSError
        return "payment-1"

    def body(step, _):
        step.run("charge", charge, "o", undo=refund, limit=limit)
        step.run("ship", decline)

    cloud.mock(charge, shaky)
    cloud.mock(undo, refunds.append)
    finish(app, cloud, body)

    assert (surrounded, held, refunds) == (["charge", "charge", "ship", "undo charge"], [1, 1], ["payment-1"])


def test_a_name_covers_its_repeats_and_a_repeat_can_be_singled_out(app, cloud):
    cloud.mock("charge", lambda order: "any")
    cloud.mock("charge#2", lambda order: "second")

    run = finish(app, cloud, lambda step, _: [step.run("charge", charge, order) for order in "abc"])

    assert run.output == ["any", "second", "any"]


def test_its_result_has_the_real_functions_type(app, cloud):
    @app.step
    def total() -> Total:
        raise AssertionError

    cloud.mock(total, lambda: Total(cents=5))

    assert finish(app, cloud, lambda step, _: total().cents).output == 5


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
def test_a_declared_function_is_mocked_in_a_plain_call_too_and_keeps_its_kind(app, cloud, kind):
    @app.step
    async def fetch():
        return "real"

    plain = app.step(charge)
    cloud.mock(fetch, kind(return_value="mock"))
    cloud.mock(plain, kind(return_value="mock"))

    assert (asyncio.run(fetch()), plain("o")) == ("mock", "mock")


def test_a_replacement_may_call_the_real_function_and_the_latest_counts(app, cloud):
    declared = app.step(charge)

    async def spy(order):
        await asyncio.sleep(0)
        return declared(order).upper()

    cloud.mock("charge", lambda order: "earlier")
    cloud.mock(declared, spy)

    assert finish(app, cloud, lambda step, _: declared("o")).output == "REAL"


def test_it_outlasts_a_deploy_changes_no_record_and_ends_with_the_cloud(app):
    declared = app.step(charge)
    workflow = app.workflow("w")(lambda step, _: [declared("a"), step.sleep("nap", 60), declared("b")])
    with LocalCloud(app) as cloud:
        run = workflow.trigger()
        cloud.drain()
        cloud.mock(declared, lambda order, other=[1]: "mock")
        cloud.deploy(app, keep=False)
        cloud.advance("5m")
        assert app.runs.get(run.id).output == ["real", None, "mock"]

    assert declared("c") == "real"
    with pytest.raises(ConfigError, match="isn't open"):
        cloud.mock(declared, print)


def test_a_misspelt_name_is_reported_but_not_a_step_that_was_never_reached(app):
    def body(step, _):
        if step.run("charge", charge, "o") != "real":
            step.run("apologise", print)

    def test():
        with LocalCloud(app) as cloud:
            cloud.mock("apologise", print)
            cloud.mock("chrage", print)
            finish(app, cloud, body)

    with pytest.raises(ConfigError, match=r"No step was named 'chrage'.* Did you mean 'charge'"):
        test()


def test_a_step_that_would_call_a_mocked_function_from_a_lambda_is_stopped(app, cloud):
    cloud.mock(refund, print)

    run = finish(app, cloud, lambda step, _: step.run("s", lambda: refund("p")))

    assert "Step 's' uses refund from within another function" in run.error.message


class Gateway:
    def charge(self, order):
        return "real"


@pytest.mark.parametrize("of_the_class", [False, True])
def test_a_method_is_mocked_and_never_called_unnoticed_from_a_lambda(app, cloud, of_the_class):
    gateway, replacement = Gateway(), Mock(return_value="mock")
    cloud.mock(Gateway.charge if of_the_class else gateway.charge, replacement)

    def body(step, _):
        step.run("given", gateway.charge, "A1")
        step.run("within", lambda: gateway.charge("A2"))

    run = finish(app, cloud, body)

    assert run.steps[0].result == "mock"
    assert replacement.call_args.args == ((gateway, "A1") if of_the_class else ("A1",))
    assert "Step 'within' uses charge from within another function" in run.error.message


@pytest.mark.parametrize(
    ("step", "replacement"), [(5, print), ("", print), (partial(charge), print), (charge, "value")]
)
def test_wrong_arguments_are_refused(cloud, step, replacement):
    with pytest.raises(ConfigError):
        cloud.mock(step, replacement)
