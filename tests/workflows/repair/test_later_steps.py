"""Which steps a repair takes back, and what each kind does the second time."""

import asyncio

import boto3
import pytest
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from crux_cloud import ConfigError, NonRetryableError, RunError, SignalError
from crux_cloud.pydantic_ai import CruxDurability
from tests.support import items
from tests.workflows.support import is_clean


def names(run):
    return [f"{step.branch}.{step.name}".lstrip(".") for step in run.steps]


@pytest.mark.parametrize("ending", ["completed", "waiting", "failed"])
def test_a_run_goes_back_to_just_before_the_step(repaired, work, cloud, ending):
    def body(step, _):
        results = [work(step, name) for name in ("price", "tax", "mail")]
        if ending == "waiting" and not work.is_mended:
            step.wait_for_event("never", "never")
        if ending == "failed":
            step.run("check", lambda: work.is_mended or {}["typo"], retries=0)
        return results

    run = repaired(body, "tax")
    assert (run.status, run.output, run.error, work.ran) == (
        "completed",
        ["price", "TAX", "MAIL"],
        None,
        ["tax", "mail"],
    )
    assert names(run)[:3] == ["price", "tax", "mail"]
    assert is_clean(cloud)


def test_a_step_of_a_loop_is_named_by_its_number(repaired, work):
    run = repaired(lambda step, _: [work(step, "price") for _ in range(4)], "price#3")
    assert run.output == ["price", "price", "PRICE", "PRICE"]


def branches(work):
    def body(step, _):
        def branch(step):
            return [work(step, "fetch"), work(step, "store")]

        return [work(step, "list"), step.all("pages", [branch, branch]), work(step, "report")]

    return body


def test_other_branches_keep_their_steps(repaired, work):
    run = repaired(branches(work), "pages[1].store")
    assert run.output == ["list", [["fetch", "store"], ["fetch", "STORE"]], "REPORT"]
    assert work.ran == ["store", "report"]


def test_a_whole_group_can_be_taken_back(repaired, work):
    assert repaired(branches(work), "pages").output == ["list", [["FETCH", "STORE"]] * 2, "REPORT"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("store", r"several branches. Name one of: 'pages\[0\].store', 'pages\[1\].store'"),
        ("tax", "no step 'tax'.*'list'"),
    ],
)
def test_a_name_that_leads_to_no_one_step_is_refused(repaired, work, name, message):
    with pytest.raises(RunError, match=message) as refusal:
        repaired(branches(work), name)
    assert refusal.value.code == "not_retryable"


@pytest.mark.parametrize(
    "options", [{"undo": True}, {"from_step": ""}, {"from_step": 3}, {"from_step": "a", "undo": "no"}]
)
def test_wrong_options_are_refused(app, cloud, options):
    with pytest.raises(ConfigError, match=r"from_step|undo"):
        app.runs.retry("0" * 32, **options)


def test_a_race_is_open_again_and_its_timer_starts_anew(repaired, work):
    def body(step, _):
        def slow(step):
            step.sleep("think", "10m")
            return work(step, "answer")

        return step.race("race", {"slow": slow, "timer": lambda step: step.sleep("limit", "20m")}), work(step, "after")

    assert repaired(body, "answer").output == (("slow", "ANSWER"), "AFTER")


def test_a_race_can_get_another_winner(repaired, work):
    def body(step, _):
        def first(step):
            if work(step, "decide") == "DECIDE":
                step.sleep("long", "1d")

        return step.race("race", {"first": first, "timer": lambda step: step.sleep("limit", "20m")})[0]

    assert repaired(body, "decide").output == "timer"


@pytest.mark.parametrize("fail_fast", [False, True])
def test_a_branch_that_failed_beside_it_goes_on_too(repaired, work, fail_fast):
    def check():
        if not work.is_mended:
            raise NonRetryableError("down")

    def body(step, _):
        def failing(step):
            step.sleep("nap", "1m")
            step.run("check", check)

        def slow(step):
            work(step, "kept")
            step.sleep("nap", "5m")

        return step.all("all", [lambda step: work(step, "tax"), failing, slow], fail_fast=fail_fast)

    assert (repaired(body, "tax").output, work.ran) == (["TAX", None, None], ["tax"])


@pytest.mark.parametrize("is_of_0_2", [False, True])
def test_a_task_is_taken_back_with_whatever_may_have_come_of_it(app, output, cloud, work, is_of_0_2):
    @app.workflow("w")
    async def body(step, _):
        async def later(name, seconds):
            await step.sleep("nap", seconds)
            return await work(step, name)

        async def using(task):
            return await task + await work(step, "use")

        first = await later("first", 60)
        await step.sleep("pause", 60)
        tax = asyncio.create_task(later("tax", 120))
        return [first, *await asyncio.gather(later("other", 60), using(tax)), await work(step, "last")]

    run = body.trigger()
    cloud.advance("1h")
    for item in items(cloud, "step") if is_of_0_2 else ():
        key = {name: item[name] for name in ("pk", "sk")}
        boto3.client("dynamodb").update_item(TableName=cloud.table_name, Key=key, UpdateExpression="REMOVE follows")
    work.mend()
    app.runs.retry(run.id, from_step="tax")
    cloud.advance("1h")
    assert (output(run.id), work.ran) == (["first", "other", "TAXUSE", "LAST"], ["tax", "use", "last"])


@pytest.mark.parametrize("name", "ab")
def test_a_task_that_had_begun_beside_it_keeps_its_step(repaired, work, name):
    async def body(step, _):
        return await asyncio.gather(work(step, "a"), work(step, "b"))

    assert (sorted(repaired(body, name).output), work.ran) == (sorted(["ab".replace(name, ""), name.upper()]), [name])


def test_a_task_that_the_body_had_cancelled_for_it_goes_on(repaired, work):
    async def body(step, _):
        timer = asyncio.create_task(step.sleep("timer", "10m"))
        if await work(step, "decide") == "decide":
            timer.cancel()
            return await work(step, "early")
        await timer
        return "waited"

    assert repaired(body, "decide").output == "waited"


@pytest.mark.parametrize("since", [None, "woken_at", "now"])
def test_later_waits_get_their_events_again(app, output, cloud, work, since):
    @app.workflow("w")
    def body(step, _):
        tax = work(step, "tax")
        step.sleep("nap", "1m")
        start = step.now("now") if since == "now" else since and step.woken_at
        return tax, [step.wait_for_event("paid", "paid", since=start).payload for _ in range(3)]

    run = body.trigger()
    cloud.advance("2m")
    for number in (1, 2):
        app.emit("paid", number)
    cloud.advance("1h")
    work.mend()
    app.runs.retry(run.id, from_step="tax")
    cloud.advance("1h")
    app.emit("paid", 3)
    assert output(run.id) == ("TAX", [1, 2, 3])
    assert is_clean(cloud)


def test_a_wait_in_another_branch_goes_on_waiting(app, cloud, work):
    @app.workflow("w")
    def body(step, _):
        return step.all("all", [lambda step: work(step, "tax"), lambda step: step.wait_for_event("go", "go").payload])

    run = body.trigger()
    cloud.drain()
    work.mend()
    app.runs.retry(run.id, from_step="tax")
    cloud.drain()
    assert len(items(cloud, "waiter")) == 1
    app.emit("go", 7)
    cloud.drain()
    assert app.runs.get(run.id).output == ["TAX", 7]


def test_questions_are_asked_anew(app, output, cloud, work):
    tokens = {}

    @app.workflow("w")
    def body(step, _):
        early = step.question("early")
        tax = work(step, "tax")
        late = step.question("late")
        tokens.setdefault(tax, (early.token, late.token))
        return [step.wait_for_answer("answer", each).value for each in (early, late)]

    run = body.trigger()
    cloud.drain()
    app.answer(tokens["tax"][0], "kept")
    work.mend()
    app.runs.retry(run.id, from_step="tax")
    cloud.drain()
    for use in (lambda token: app.answer(token, "stale"), app.heartbeat):
        with pytest.raises(SignalError, match="will ask it anew"):
            use(tokens["tax"][1])
    app.answer(tokens["TAX"][1], "new")
    assert output(run.id) == ["kept", "new"]


@pytest.mark.parametrize(("undo", "emitted"), [(False, ["same", "tax", "TAX"]), (True, ["same", "tax", "same", "TAX"])])
def test_an_event_is_emitted_again_only_if_it_differs(app, repaired, work, undo, emitted):
    def body(step, _):
        tax = work(step, "tax")
        step.emit("same", "told", "same")
        step.emit("differs", "told", tax)

    assert repaired(body, "tax", undo=undo).status == "completed"
    assert [event.payload for event in sorted(app.events.list("told"), key=lambda event: event.id)] == emitted


def test_a_machine_is_not_moved_twice(app, repaired, work):
    order = app.machine("order", initial="open", states={"open": {"on": {"PAY": "paid"}}, "paid": {}})
    order.create("1")

    def body(step, _):
        return work(step, "tax"), step.send("pay", order, "1", "PAY").to_state

    assert (repaired(body, "tax").output, len(order.history("1"))) == (("TAX", "paid"), 1)


def test_its_timeout_starts_anew(repaired, work):
    def body(step, _):
        tax = work(step, "tax")
        step.sleep("nap", "20m")
        return tax

    assert repaired(body, "tax", timeout="30m").output == "TAX"


def test_an_event_that_came_after_its_end_does_not_cancel_it(app, cloud, work):
    @app.workflow("w", cancel_on=lambda _: "stop")
    def body(step, _):
        work(step, "tax")
        step.sleep("nap", "1h")

    run = body.trigger()
    cloud.advance("2h")
    app.emit("stop", {})
    app.runs.retry(run.id, from_step="tax")
    cloud.advance("10m")
    assert app.runs.get(run.id).status == "waiting"
    app.emit("stop", {})
    cloud.drain()
    assert app.runs.get(run.id).status == "cancelled"


@pytest.mark.parametrize("amounts", [(1, 2), (3, 4)])
def test_steps_keep_their_keys_when_a_task_is_started_before_theirs(repaired, work, bank, amounts):
    async def body(step, _):
        is_mended = await work(step, "tax") == "TAX"
        lookups = [work(step, "lookup")] if is_mended else []
        paid = await asyncio.gather(*lookups, *(bank.pay(step, each) for each in (amounts if is_mended else (1, 2))))
        return [each["amount"] for each in paid[len(lookups) :]]

    assert (repaired(body, "tax").output, sorted(bank.ledger)) == ([1, 2], [1, 2])


def side_by_side(how, items, do):
    """A body that does something for each item, in tasks or in the branches of a list."""

    async def in_tasks(step, _):
        await asyncio.gather(*(do(step, item) for item in await items(step)))

    def in_branches(step, _):
        step.all("each", [lambda step, item=item: do(step, item) for item in items(step)])

    return {"tasks": in_tasks, "branches": in_branches}[how]


@pytest.mark.parametrize("how", ["tasks", "branches"])
@pytest.mark.parametrize("what", ["step", "named step", "closure", "child"])
@pytest.mark.parametrize(("before", "after"), [([7], [5, 7]), ([7, 5], [5, 7]), ([5, 7, 9], [9, 3, 5, 7])])
def test_each_item_keeps_its_key_when_a_fix_adds_or_sorts_them(app, repaired, work, bank, how, what, before, after):
    child = app.workflow("child")(lambda step, amount: bank.pay(step, amount))
    do = {
        "step": bank.pay,
        "named step": lambda step, amount: bank.pay(step, amount, f"charge {amount}"),
        "closure": lambda step, amount: step.run("charge", lambda: bank.charge(amount)),
        "child": lambda step, amount: step.invoke("charge", child, amount),
    }[what]
    body = side_by_side(how, lambda step: step.run("list", lambda: after if work.is_mended else before), do)
    assert (repaired(body, "list").status, sorted(bank.ledger)) == ("completed", sorted({*before, *after}))


def test_a_branchs_later_steps_follow_its_first_although_their_calls_have_changed(repaired, work, bank):
    def order(step, item):
        step.run("reserve", str, item)
        return bank.pay(step, item * 10 + work.is_mended)["amount"]

    def body(step, _):
        items = step.run("list", lambda: [1, 2, 3] if work.is_mended else [3, 2])
        return step.all("each", [lambda step, item=item: order(step, item) for item in items])

    assert (repaired(body, "list").output, sorted(bank.ledger)) == ([11, 20, 30], [11, 20, 30])


def test_a_step_that_is_named_after_its_item_keeps_its_key_in_another_branch(repaired, work, bank):
    def order(step, item):
        step.sleep("nap", "1m")
        return bank.pay(step, item * 10 + work.is_mended, f"charge {item}")["amount"]

    def body(step, _):
        items = step.run("list", lambda: [2, 3] if work.is_mended else [3, 2])
        return step.all("each", [lambda step, item=item: order(step, item) for item in items])

    assert (repaired(body, "list").output, sorted(bank.ledger)) == ([20, 30], [20, 30])


def test_a_task_that_now_comes_first_does_not_take_anothers_key(repaired, work, bank):
    async def body(step, _):
        async def order(amount, delay):
            await step.sleep("nap", delay)
            return (await bank.pay(step, amount))["amount"]

        is_mended = await work(step, "plan") == "PLAN"
        return await asyncio.gather(order(1, "30m"), order(2, "1m" if is_mended else "9d"))

    assert (repaired(body, "plan").output, bank.ledger) == ([1, 2], [1, 2])


def test_a_wait_that_had_timed_out_leaves_a_later_waits_event_to_that(app, output, cloud, work):
    def body(step, _):
        work(step, "tax")
        return [(event := step.wait_for_event("next", "order", timeout="1d")) and event.payload for _ in range(3)]

    run = app.workflow("w")(body).trigger()
    app.emit("order", 1)
    cloud.advance("25h")
    app.emit("order", 2)
    assert output(run.id, "20d") == [1, None, 2]
    app.emit("order", 3)
    app.runs.retry(run.id, from_step="tax")
    assert output(run.id, "1m") == [1, None, 2]


def test_the_last_wait_that_had_timed_out_waits_anew(app, output, cloud, repaired, work):
    run = repaired(
        lambda step, _: [work(step, "ask"), step.wait_for_event("w", "paid", timeout="1h")], "ask", after="50m"
    )
    assert run.status == "waiting"
    assert output(run.id) == ["ASK", None]
    app.runs.retry(run.id, from_step="ask")
    cloud.advance("30m")
    app.emit("paid", 7)
    assert output(run.id)[1].payload == 7


def test_an_event_is_emitted_again_if_its_writes_differ(app, repaired, work, rows):
    def body(step, _):
        tax = work(step, "tax")
        step.emit("same", "told", "same", writes=[rows.insert("once")])
        step.emit("differs", "told", "same", writes=[rows.insert(tax)])

    assert (repaired(body, "tax").status, rows.ids()) == ("completed", ["TAX", "once", "tax"])


def test_an_agent_goes_back_to_a_tool_call(app, output, cloud, work):
    agent = Agent(TestModel(), name="helper", capabilities=[CruxDurability()])
    agent.tool_plain(lambda: work.do("tax"), name="tax")

    @app.workflow("w")
    async def body(_step, _):
        return (await agent.run("What is the tax?")).output

    run = body.trigger()
    assert output(run.id) == '{"tax":"tax"}'
    first, tool, _last = app.runs.get(run.id).steps
    work.mend()
    app.runs.retry(run.id, from_step=tool.name)
    assert output(run.id) == '{"tax":"TAX"}'
    assert app.runs.get(run.id).steps[0] == first


def test_a_tool_call_keeps_its_key_when_the_model_now_makes_another_before_it(repaired, work, bank):
    def model(messages, _):
        calls = [ToolCallPart("charge", {"amount": amount}) for amount in ([5, 7] if work.is_mended else [7])]
        return ModelResponse(calls if len(messages) == 1 else [TextPart("Done")])

    def charge(amount: int):
        return bank.charge(amount)

    agent = Agent(FunctionModel(model), name="helper", capabilities=[CruxDurability()])
    agent.tool_plain(charge)

    async def body(step, _):
        return (await agent.run(await work(step, "prompt"))).output

    assert (repaired(body, "prompt").output, bank.ledger) == ("Done", [7, 5])
