"""Runs that no parent waits for any longer, because they were retried by themselves or a bug left them.

If one went on beside the run that repeats it, both would charge under one key, and either's undo would refund both.
"""

from contextlib import suppress

import pytest

from crux_cloud import App, NonRetryableError, RunError, current_attempt
from crux_cloud.testing import LocalCloud
from tests.workflows.support import is_clean

SHAPES = ["child", "grandchild", "caught", "continued", "map", "map that completes", "map of parents"]


class Family:
    """A parent, and below it in one of several shapes a payment that fails until it is mended."""

    def __init__(self, app, cloud, bank):
        self.app, self.cloud, self.bank = app, cloud, bank
        self.error = NonRetryableError("declined")
        self.before_charging = False
        self.refund = bank.refund
        self.payment = app.workflow("payment")(self.pay)
        self.middle = app.workflow("middle")(self.go_between)
        self.parent = app.workflow("parent")(self.lead)

    def check(self):
        if self.error:
            raise self.error

    def pay(self, step, _):
        step.run("begin", int)
        if self.before_charging:
            step.run("check", self.check, retries=0)
        step.run("charge", self.bank.charge, 10, undo=self.refund)
        self.check()
        step.sleep("nap", "1h")

    def go_between(self, step, shape):
        if shape == "successor":
            return
        with suppress(*([RunError] if shape in ("caught", "continued") else [])):
            step.invoke("pay", self.payment)
        if shape == "continued":
            step.continue_as_new("successor")

    def lead(self, step, shape):
        with suppress(RunError):
            if shape == "child":
                step.invoke("order", self.payment)
            elif "map" in shape:
                child = self.middle if shape == "map of parents" else self.payment
                step.map("order", child, ["a"], return_exceptions=shape == "map that completes")
            else:
                step.invoke("order", self.middle, shape)
        step.sleep("rest", "1d")

    def fail_and_mend(self, shape):
        self.run = self.parent.trigger(shape)
        self.cloud.advance("10m")
        (self.first,) = self.app.runs.list("payment")
        assert self.first.status == "failed"
        self.error = None

    def with_loose_payment(self, shape):
        self.before_charging = True
        self.fail_and_mend(shape)
        self.app.runs.retry(self.first.id)
        self.cloud.drain()
        assert (self.payments(), self.bank.ledger) == (["waiting"], [10])

    def with_one_failed_refund(self):
        failures = [OSError("down")]

        def refund(charge):
            if failures:
                raise failures.pop()
            self.bank.refund(charge)

        self.refund = refund
        return failures

    def payments(self):
        return [run.status for run in self.app.runs.list("payment")][::-1]

    def ends_with_one_charge(self):
        self.app.runs.cancel(self.first.id)
        self.cloud.advance("2d")
        assert (self.app.runs.get(self.run.id).status, sum(self.bank.ledger)) == ("completed", 10)
        assert is_clean(self.cloud)


@pytest.fixture
def family(app, cloud, bank):
    return Family(app, cloud, bank)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repair_cancels_a_run_that_was_retried_by_itself(app, cloud, family, bank, shape):
    family.with_loose_payment(shape)
    app.runs.retry(family.run.id, from_step="order")
    cloud.drain()
    assert (family.payments(), bank.ledger) == (["cancelled", "waiting"], [10, -10, 10])
    family.ends_with_one_charge()


@pytest.mark.parametrize("how", ["invoke", "map"])
@pytest.mark.parametrize("is_at_once", [True, False])
def test_a_failed_parents_repair_cancels_a_run_that_was_repaired_by_itself(app, cloud, family, how, is_at_once):
    def body(step, _):
        return step.map("order", family.payment, ["a"]) if how == "map" else step.invoke("order", family.middle)

    family.parent = app.workflow("failing")(body)
    family.fail_and_mend(None)
    app.runs.retry(family.first.id, from_step="begin")
    if not is_at_once:
        cloud.drain()
    app.runs.retry(family.run.id, from_step="order")
    cloud.drain()
    assert family.payments() == ["cancelled", "waiting"]
    family.ends_with_one_charge()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repair_waits_for_the_undos_of_such_a_run(app, cloud, family, bank, shape):
    failures = family.with_one_failed_refund()
    family.with_loose_payment(shape)
    app.runs.retry(family.run.id, from_step="order")
    cloud.advance("2m")
    assert (failures, bank.ledger) == ([], [10, -10, 10])
    family.ends_with_one_charge()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repair_undoes_a_run_that_a_bug_left_below_it(app, cloud, family, bank, shape):
    family.error = KeyError("field")
    family.fail_and_mend(shape)
    app.runs.retry(family.run.id, from_step="order")
    cloud.drain()
    assert (family.payments(), bank.ledger) == (["cancelled", "waiting"], [10, -10, 10])
    family.ends_with_one_charge()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repair_finishes_an_undo_that_a_bug_had_failed_below_it(app, cloud, family, bank, shape):
    family.refund = lambda charge: bank.refund(charge) if family.error is None else charge["typo"]
    family.fail_and_mend(shape)
    app.runs.retry(family.run.id, from_step="order")
    cloud.drain()
    assert bank.ledger == [10, -10, 10]
    family.ends_with_one_charge()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("is_loose", [True, False])
def test_a_repair_fails_until_a_bug_in_such_an_undo_is_mended(app, cloud, family, bank, shape, is_loose):
    typos = ["typo"]
    family.refund = lambda charge: charge[typos[0]] if typos else bank.refund(charge)
    if is_loose:
        family.with_loose_payment(shape)
    else:
        family.error, family.run = None, family.parent.trigger(shape)
        cloud.drain()
        (family.first,) = app.runs.list("payment")
    app.runs.retry(family.run.id, from_step="order")
    cloud.advance("30m")
    assert f"An undo of run {family.first.id} has failed by a bug" in app.runs.get(family.run.id).error.message
    assert family.payments() == ["cancelled"]
    typos.clear()
    app.runs.retry(family.run.id)
    cloud.drain()
    assert bank.ledger == [10, -10, 10]
    family.ends_with_one_charge()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_repair_keeps_the_keys_of_one_that_has_completed(app, cloud, family, bank, shape):
    family.with_loose_payment(shape)
    cloud.advance("2h")
    app.runs.retry(family.run.id, from_step="order")
    family.ends_with_one_charge()
    assert (family.payments(), bank.ledger) == (["completed", "completed"], [10])


def test_a_repair_of_a_later_step_leaves_it(app, cloud, family, bank):
    family.with_loose_payment("map")
    app.runs.retry(family.run.id, from_step="rest")
    cloud.advance("2h")
    assert (family.payments(), bank.ledger) == (["completed"], [10])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_cancel_reaches_it(app, cloud, family, bank, shape):
    family.with_loose_payment(shape)
    assert app.runs.cancel(family.run.id) == 2
    cloud.drain()
    assert (family.payments(), bank.ledger) == (["cancelled"], [10, -10])
    assert app.runs.get(family.run.id).finished_at >= app.runs.get(family.first.id).finished_at
    assert is_clean(cloud)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_preview_counts_it(operator, family, shape):
    family.with_loose_payment(shape)
    assert operator.preview_repair(family.run.id, "order")["children"] == 1


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("from_step", [None, "begin"])
def test_a_run_whose_work_has_been_repeated_is_not_retried(app, cloud, family, shape, from_step):
    family.before_charging = True
    family.fail_and_mend(shape)
    app.runs.retry(family.run.id, from_step="order")
    with pytest.raises(RunError, match=f"run {family.run.id}, above it, is being taken back"):
        app.runs.retry(family.first.id, from_step=from_step)
    cloud.drain()
    with pytest.raises(RunError, match=f"run {family.run.id}, above it, has been taken back"):
        app.runs.retry(family.first.id, from_step=from_step)
    assert family.payments() == ["failed", "waiting"]


def test_a_retry_that_crosses_a_repair_above_it_is_refused(app, cloud, family):
    family.before_charging = True
    family.fail_and_mend("map")
    crossed = []

    def repair_first(request, send):
        if request.operation == "TransactWriteItems" and not crossed:
            crossed.append(True)
            app.runs.retry(family.run.id, from_step="order")
        return send()

    with cloud.intercept(repair_first), pytest.raises(RunError, match="is being taken back"):
        app.runs.retry(family.first.id)
    cloud.drain()
    assert family.payments() == ["failed", "waiting"]


def test_a_run_below_a_cancelled_child_is_not_retried_since_that_starts_anew(app, cloud, family):
    @app.workflow("waiting")
    def waiting(step, _):
        family.go_between(step, "caught")
        step.sleep("wait", "1h")

    def give_up(step):
        step.sleep("patience", "1m")
        step.run("check", family.check, retries=0)

    @app.workflow("impatient")
    def impatient(step, _):
        step.all("both", [lambda step: step.invoke("waiting", waiting), give_up], fail_fast=True)

    family.before_charging = True
    run = impatient.trigger()
    cloud.advance("2m")
    with pytest.raises(RunError, match=f"was cancelled. Retry or repair run {run.id}"):
        app.runs.retry(next(app.runs.list("payment")).id)


def test_a_map_that_fails_leaves_an_item_that_was_retried_for_its_own_retry(app, output, cloud, family, bank):
    @app.workflow("item")
    def item(step, pays):
        return family.pay(step, None) if pays else step.sleep("slow", "1m")

    family.before_charging = True
    run = app.workflow("nightly")(lambda step, _: step.map("each", item, [True, False])).trigger()
    cloud.drain()
    family.error = None
    app.runs.retry(next(app.runs.list("item", "failed")).id)
    cloud.advance("2m")
    assert app.runs.get(run.id).status == "failed"
    app.runs.retry(run.id)
    assert (output(run.id, "2h"), bank.ledger) == ([None, None], [10])


def test_a_run_below_a_cancelled_item_is_not_retried_either(app, cloud, family):
    @app.workflow("item")
    def item(step, pays):
        if pays:
            family.go_between(step, "caught")
        step.sleep("wait", "1h" if pays else "1m")
        step.run("check", family.check, retries=0)

    def give_up(step):
        step.sleep("patience", "30s")
        step.run("check", family.check, retries=0)

    @app.workflow("nightly")
    def nightly(step, _):
        step.all("both", [lambda step: step.map("each", item, [True, False]), give_up], fail_fast=True)

    family.before_charging = True
    run = nightly.trigger()
    cloud.advance("2m")
    with pytest.raises(RunError, match=f"was cancelled. Retry or repair run {run.id}"):
        app.runs.retry(next(app.runs.list("payment")).id)


@pytest.mark.parametrize("shape", ["child", "map", "map that completes"])
def test_a_cancel_reports_the_work_of_one_that_has_completed(app, cloud, family, bank, shape):
    reports = []
    app.on("crux.run.cancelled")(lambda event: reports.append(event.payload["undo"]["kept"]))
    family.with_loose_payment(shape)
    cloud.advance("2h")
    app.runs.cancel(family.run.id)
    cloud.drain()
    assert (reports, bank.ledger) == ([["order"]], [10])


def test_an_event_that_cancels_an_async_run_reaches_it(app, cloud, family, bank):
    @app.workflow("awaiting", cancel_on=lambda _: "order.withdrawn")
    async def awaiting(step, _):
        await step.map("order", family.payment, ["a"], return_exceptions=True)
        await step.sleep("rest", "1d")

    family.parent = awaiting
    family.with_loose_payment(None)
    cloud.deploy(app)
    app.emit("order.withdrawn", {})
    cloud.drain()
    assert (family.payments(), bank.ledger) == (["cancelled"], [10, -10])


def test_an_erasure_waits_for_its_undos(app, cloud, family, bank):
    family.parent = app.workflow("tagged", tags=lambda _: {"customer": "ada"})(family.lead)
    family.with_loose_payment("caught")
    app.runs.erase(tags={"customer": "ada"}, cancel=True)
    cloud.advance("10m")
    assert bank.ledger == [10, -10]
    assert not list(app.runs.list("payment", "waiting"))


def test_a_cancel_tries_a_deep_undo_that_has_a_bug_only_once(app, cloud, family):
    attempts = []
    family.refund = lambda charge: attempts.append(current_attempt().number) or charge["typo"]
    family.error = None
    run = family.parent.trigger("map of parents")
    cloud.drain()
    app.runs.cancel(run.id)
    cloud.advance("1h")
    assert attempts == [1, 2, 3]


@pytest.mark.parametrize("how", ["invoke", "map"])
def test_a_cancel_of_a_failed_parent_reaches_it(app, cloud, family, bank, how):
    def body(step, _):
        return step.map("order", family.payment, ["a"]) if how == "map" else step.invoke("order", family.payment)

    family.parent = app.workflow("failing")(body)
    family.with_loose_payment(None)
    assert app.runs.cancel(family.run.id) == 1
    cloud.drain()
    assert (family.payments(), bank.ledger) == (["cancelled"], [10, -10])
    app.runs.retry(family.run.id)
    family.ends_with_one_charge()


def test_a_cancel_of_a_completed_parent_changes_nothing(app, cloud, family, bank):
    family.parent = app.workflow("done")(lambda step, _: family.go_between(step, "caught"))
    family.with_loose_payment(None)
    assert (app.runs.cancel(family.run.id), family.payments()) == (0, ["waiting"])


@pytest.mark.parametrize("cause", ["timeout", "failure with undos"])
def test_a_failure_that_rules_out_a_retry_cancels_it(app, cloud, family, bank, cause):
    @app.workflow("failing", timeout="20m" if cause == "timeout" else None)
    def failing(step, _):
        family.go_between(step, "caught")
        if cause != "timeout":
            step.run("reserve", int, undo=int)
        step.sleep("rest", "30m")
        raise NonRetryableError("no stock")

    family.parent = failing
    family.with_loose_payment(None)
    cloud.advance("25m")
    assert (family.payments(), bank.ledger) == (["cancelled"], [10, -10])


def test_a_run_below_one_that_is_stopping_is_not_retried(app, cloud, family, bank):
    @app.workflow("checking")
    def checking(step, _):
        family.go_between(step, "caught")
        step.run("check", family.check, retries=0)

    family.middle = checking
    family.with_one_failed_refund()
    family.with_loose_payment("grandchild")
    app.runs.cancel(family.run.id)
    cloud.drain()
    with pytest.raises(RunError, match=f"run {family.run.id}, above it, is stopping"):
        app.runs.retry(next(app.runs.list("checking")).id)
    cloud.advance("1m")
    assert app.runs.get(family.run.id).finished_at


def test_a_cancelled_child_is_not_started_anew_while_a_run_of_its_predecessor_is_live(app, cloud, family, bank):
    @app.workflow("lasting")
    def lasting(step, is_successor):
        if is_successor:
            return step.sleep("rest", "1d")
        family.go_between(step, "caught")
        step.continue_as_new(True)

    family.parent = app.workflow("failing")(lambda step, _: step.invoke("order", lasting))
    family.with_loose_payment(None)
    app.runs.cancel(next(app.runs.list("lasting")).id)
    cloud.drain()
    with pytest.raises(RunError, match=f"repeat the work of run {family.first.id}, which is still live"):
        app.runs.retry(family.run.id)
    app.runs.cancel(family.first.id)
    cloud.drain()
    app.runs.retry(family.run.id)
    family.ends_with_one_charge()


@pytest.mark.parametrize("how", ["invoke", "map"])
def test_a_cancelled_child_is_not_started_anew_while_a_bug_holds_up_its_undo(app, cloud, family, bank, how):
    problems = ["typo"]
    family.error, family.refund = None, lambda charge: charge[problems[0]] if problems else bank.refund(charge)

    def check():
        if problems:
            raise NonRetryableError("no stock")

    def give_up(step):
        step.sleep("patience", "1m")
        step.run("check", check)

    def pay(step):
        return step.invoke("pay", family.payment) if how == "invoke" else step.map("pay", family.payment, ["a"])

    family.run = app.workflow("failing")(lambda step, _: step.all("both", [pay, give_up], fail_fast=True)).trigger()
    cloud.advance("30m")
    (family.first,) = app.runs.list("payment")
    problems.clear()
    with pytest.raises(RunError, match=f"repeat the work of run {family.first.id}, which has undos"):
        app.runs.retry(family.run.id)
        cloud.advance("2m")
        app.runs.wait(family.run.id, 0)  # A map's worker finds it, and fails the item.
    app.runs.cancel(family.first.id)
    cloud.drain()
    app.runs.retry(family.run.id)
    family.ends_with_one_charge()


def test_a_cancel_reads_no_chain_that_has_no_loose_run(app, cloud, family):
    loop = app.workflow("loop")(lambda step, turn: step.continue_as_new(turn + 1) if turn < 30 else None)

    @app.workflow("after-a-loop")
    def after_a_loop(step, _):
        step.invoke("loop", loop, 0)
        step.invoke("order", family.payment)
        step.sleep("rest", "1d")

    family.parent, family.before_charging = after_a_loop, True
    family.fail_and_mend(None)
    app.runs.retry(family.run.id)
    cloud.advance("2h")
    requests = []
    with cloud.intercept(lambda request, send: requests.append(request) or send()):
        app.runs.cancel(family.run.id)
    assert len(requests) < 15


@pytest.mark.parametrize("shape", ["caught", "map that completes"])
@pytest.mark.parametrize("has_charged", [True, False])
@pytest.mark.parametrize("action", ["cancel", "repair"])
def test_retention_keeps_the_way_to_a_loose_run_and_may_remove_a_finished_one(bank, shape, has_charged, action):
    app = App("shop")
    family = Family(app, None, bank)
    upper = app.workflow("upper")(
        lambda step, _: (
            step.invoke("middle", family.middle, shape)
            if shape == "caught"
            else step.map("each", family.payment, ["a"], return_exceptions=True) and None
        )
    )

    @app.workflow("lasting")
    def lasting(step, _):
        step.invoke("order", upper)
        step.sleep("rest", "30d")

    family.error, family.before_charging = KeyError("field"), not has_charged
    with LocalCloud(app, parameters={"RetentionDays": "1"}) as cloud:
        run = lasting.trigger()
        cloud.advance("2d")
        for _ in range(4):
            cloud.invoke("sweeper", {})
            cloud.advance("61m")
        assert family.payments() == (["failed"] if has_charged else [])
        family.error = None
        if action == "cancel":
            app.runs.cancel(run.id)
        else:
            app.runs.retry(run.id, from_step="order")
        cloud.advance("20m")
        assert sum(bank.ledger) == (0 if action == "cancel" else 10)
        assert bool(app.runs.get(run.id).finished_at) == (action == "cancel")
