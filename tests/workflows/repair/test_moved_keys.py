"""Keys follow a loop's items, and don't keep a question's new token from being sent."""

import asyncio
from contextlib import suppress
from operator import mul, not_

import pytest
from pydantic_ai import Agent
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.test import TestModel

from crux_cloud import current_attempt
from crux_cloud.pydantic_ai import CruxDurability
from crux_cloud.testing import Faults


@pytest.mark.parametrize("what", ["step", "closure", "child", "in a branch"])
@pytest.mark.parametrize("after", [[9, 5, 7], [7, 9], [9, 7, 5, 3]])
def test_each_item_of_a_loop_keeps_its_key_when_a_fix_sorts_or_removes_them(app, repaired, work, bank, what, after):
    child = app.workflow("child")(lambda step, amount: bank.pay(step, amount))
    do = {
        "closure": lambda step, amount: step.run("charge", lambda: bank.charge(amount)),
        "child": lambda step, amount: step.invoke("charge", child, amount),
    }.get(what, bank.pay)

    def loop(step):
        for amount in step.run("list", lambda: after if work.is_mended else [5, 7, 9]):
            yield do(step, amount)["amount"]
            step.sleep("nap", "1m")

    def body(step, _):
        return step.all("all", [lambda step: list(loop(step))])[0] if what == "in a branch" else list(loop(step))

    assert (repaired(body, "list").output, sorted(bank.ledger)) == (after, sorted({5, 7, 9, *after}))


@pytest.mark.parametrize("after", [[3, 5, 7], [5, 3, 7], [1, 2, 3, 5, 7], [7, 3, 5, 1]])
@pytest.mark.parametrize(
    "what", ["step", "child", "priced", "twice", "timed", "in a group", "asked", "async", "one branch each"]
)
def test_an_item_that_a_fix_adds_to_a_loop_takes_no_others_key(app, repaired, work, bank, what, after):
    child = app.workflow("child")(lambda step, amount: bank.pay(step, amount))
    shipper = type(bank)()

    def asked(step, amount):
        step.wait_for_answer("answer", step.question("ask"), timeout="1m")
        return bank.pay(step, amount)

    do = {
        "child": lambda step, amount: step.invoke("charge", child, amount),
        "priced": lambda step, amount: bank.pay(step, step.run("price", abs, amount)),
        "in a group": lambda step, amount: [
            bank.pay(step, amount),
            step.all("all", [lambda step: work(step, "x")] * amount),
        ][0],
        "timed": lambda step, amount: [bank.pay(step, amount), work.is_mended and step.now("at")][0],
        "twice": lambda step, amount: [bank.pay(step, amount), step.run("ship", shipper.charge, amount)][0],
        "asked": asked,
    }.get(what, bank.pay)

    def items():
        return after if work.is_mended else [5, 7]

    def body(step, _):
        amounts = step.run("list", items)
        if what == "one branch each":
            branches = [lambda step, amount=amount: do(step, amount)["amount"] for amount in amounts]
            return step.all("all", branches, concurrency=1)
        return [[do(step, amount)["amount"], step.sleep("nap", "1m")][0] for amount in amounts]

    async def async_body(step, _):
        return [(await do(step, amount))["amount"] for amount in await step.run("list", items)]

    run = repaired(async_body if what == "async" else body, "list")
    assert (run.output, sorted(bank.ledger)) == (after, sorted(after))
    assert sorted(shipper.ledger) == (sorted(after) if what == "twice" else [])


@pytest.mark.parametrize("after", [[3, 5, 7], [5, 3, 7], [7, 3, 5, 1]])
@pytest.mark.parametrize("where", ["before", "between", "after"])
@pytest.mark.parametrize("what", ["run", "emit", "invoke", "async"])
def test_a_fix_may_add_both_an_item_and_a_step_to_a_loop(app, repaired, work, bank, what, where, after):
    child = app.workflow("child")(lambda step, amount: amount)
    added = {
        "emit": lambda step, amount: step.emit("note", "noted", {"amount": amount}),
        "invoke": lambda step, amount: step.invoke("note", child, amount),
    }.get(what, lambda step, amount: step.run("note", abs, amount))

    def steps_for(step, item):
        if work.is_mended and where == "before":
            yield added(step, item)
        price = yield step.run("price", abs, item)
        if work.is_mended and where == "between":
            yield added(step, item)
        yield bank.pay(step, price)
        if work.is_mended and where == "after":
            yield added(step, item)

    def items():
        return after if work.is_mended else [5, 7]

    def body(step, _):
        for item in step.run("list", items):
            steps, result = steps_for(step, item), None
            with suppress(StopIteration):
                while True:
                    result = steps.send(result)
            step.sleep("nap", "1m")

    async def async_body(step, _):
        for item in await step.run("list", items):
            steps, result = steps_for(step, item), None
            with suppress(StopIteration):
                while True:
                    result = await steps.send(result)

    run = repaired(async_body if what == "async" else body, "list")
    assert (run.status, sorted(bank.ledger)) == ("completed", sorted(after))


@pytest.mark.parametrize(("after", "ledger"), [([5, 7, 9], [5, 7, 90]), ([9, 5, 7], [5, 7, 90])])
def test_a_fix_may_change_every_amount_and_add_an_item(repaired, work, bank, after, ledger):
    def price(item):
        return item * 10 if work.is_mended else item

    def body(step, _):
        for item in step.run("list", lambda: after if work.is_mended else [5, 7]):
            bank.pay(step, step.run("price", price, item))

    assert (repaired(body, "list").status, bank.ledger) == ("completed", ledger)


def test_an_added_item_is_noticed_when_its_list_comes_of_another_changed_call(repaired, work, bank):
    def body(step, _):
        least = step.run("least", lambda: 3 if work.is_mended else 5)
        for amount in step.run("list", lambda: [each for each in (3, 5, 7) if each >= least]):
            bank.pay(step, amount)

    assert (repaired(body, "least").status, bank.ledger) == ("completed", [5, 7, 3])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_added_items_are_charged_once_under_faults(app, local_cloud, work, bank, seed):
    @app.workflow("w")
    def body(step, _):
        for item in step.run("list", lambda: [1, 5, 2, 7, 3] if work.is_mended else [5, 7]):
            bank.pay(step, step.run("price", abs, item))

    cloud = local_cloud(app, faults=Faults(seed=seed))
    run = body.trigger()
    cloud.advance("6h")
    work.mend()
    app.runs.retry(run.id, from_step="list")
    cloud.advance("6h")
    assert (app.runs.get(run.id).status, bank.ledger) == ("completed", [5, 7, 1, 2, 3])


@pytest.mark.parametrize(("rate", "items"), [(100, [5, 7, 9]), (1, [3, 5, 7, 9])])
def test_keys_stay_with_items_that_are_priced_first_and_may_now_need_a_review(repaired, work, bank, rate, items):
    def body(step, _):
        given = step.run("given", lambda: [rate, items] if work.is_mended else [1, [5, 7, 9]])
        for amount in [step.run("price", mul, item, given[0]) for item in given[1]]:
            if amount > 100:
                work(step, "review")
            yield bank.pay(step, amount)["amount"]

    assert (repaired(lambda step, _: list(body(step, _)), "given").output, sorted(bank.ledger)) == (items, items)


@pytest.mark.parametrize("is_refused", [not_, lambda ok: ok != 1, lambda ok: f"{ok}" != "True", lambda ok: ok < 1])
def test_no_key_is_kept_for_a_step_that_only_a_made_up_result_would_lead_to(repaired, work, bank, is_refused):
    def body(step, _):
        bank.pay(step, step.run("amount", lambda: 8 if work.is_mended else 10))
        if work.is_mended and is_refused(step.run("verify", lambda: True)):
            bank.pay(step, 10)

    assert (repaired(body, "amount").status, bank.ledger) == ("completed", [10])


def test_no_task_gets_ahead_of_one_that_waits_for_a_look_ahead(repaired, work, bank):
    calls, seen_in = [], {}

    def note(name, *_):
        seen_in[name] = len(calls)

    async def body(step, _):
        calls.append(step.run_id)
        amount = await step.run("amount", lambda: 11 if work.is_mended else 10)
        await asyncio.gather(step.run("charge", note, "charge", amount), step.run("mail", note, "mail"))

    assert repaired(body, "amount").status == "completed"
    assert seen_in["charge"] == seen_in["mail"]
    assert len(calls) < 10  # Although what the steps close over is different in every replay.


def test_a_long_loop_of_changed_amounts_looks_ahead_once(repaired, work, bank):
    calls = []

    def body(step, _):
        calls.append(work.is_mended)
        for amount in step.run("list", lambda: [each + 100 * work.is_mended for each in range(30)]):
            bank.pay(step, amount)

    assert (repaired(body, "list").status, bank.ledger) == ("completed", list(range(30)))
    assert calls.count(True) <= 5


@pytest.mark.parametrize("after", [[11, 21], [20, 40], [20, 20], [10, 10]])
def test_a_loop_whose_amounts_have_changed_charges_nothing_more(repaired, work, bank, after):
    def body(step, _):
        amounts = step.run("list", lambda: after if work.is_mended else [10, 20])
        return sorted(bank.pay(step, amount)["id"] for amount in amounts)

    assert (repaired(body, "list").output, bank.ledger) == ([0, 1], [10, 20])


def test_a_sorted_loop_is_undone_once_for_each_item(app, cloud, repaired, work, bank):
    def body(step, _):
        for amount in step.run("list", lambda: [9, 5] if work.is_mended else [5, 7, 9]):
            bank.pay(step, amount)
        step.sleep("rest", "1d")

    app.runs.cancel(repaired(body, "list").id)
    cloud.drain()
    assert sorted(bank.ledger) == [-9, -7, -5, 5, 7, 9]


class Mailer:
    """A mail service, which sends one message for each idempotency key."""

    def __init__(self):
        self.by_key = {}

    def send(self, text):
        self.by_key.setdefault(current_attempt().key, text)

    @property
    def tokens(self):
        return [text.split()[-1] for text in self.by_key.values()]


@pytest.fixture
def mailer():
    return Mailer()


@pytest.mark.parametrize("how", ["closure", "argument", "text", "nested"])
def test_a_question_that_is_asked_anew_is_sent_anew(app, cloud, output, repaired, work, bank, mailer, how):
    def body(step, _):
        work(step, "tax")
        question = step.question("approve")
        bank.pay(step, 1, "deposit")
        fn, *args = {
            "closure": [lambda: mailer.send(question.token)],
            "argument": [lambda given: mailer.send(given.token), question],
            "text": [mailer.send, f"Please answer {question.token}"],
            "nested": [lambda mail: mailer.send(mail["lines"][0]), {"lines": [question.token]}],
        }[how]
        for _ in range(2):
            step.run("mail", fn, *args)
            step.wait_for_answer("soon", question, timeout="1m")
        step.wait_for_answer("answer", question)
        return step.run("charge", lambda: question and bank.charge(10))["amount"]

    run = repaired(body, "tax")
    old, _, new, _ = mailer.tokens
    assert mailer.tokens == [old, old, new, new] != [old] * 4
    app.runs.retry(run.id, from_step="mail")  # The question stays, and so do the keys.
    cloud.advance("1h")
    app.answer(new, True)
    assert (output(run.id), len(mailer.tokens)) == (10, 4)
    app.runs.retry(run.id, from_step="tax")
    cloud.advance("1h")
    app.answer(mailer.tokens[-1], True)
    assert (output(run.id), len(mailer.tokens), bank.ledger) == (10, 6, [1, 10])


def test_an_agent_asks_for_its_approval_anew(app, output, repaired, work, bank, mailer):
    durability = CruxDurability(ask=lambda _call, question: mailer.send(question.token))
    agent = Agent(TestModel(), name="helper", capabilities=[durability])
    agent.tool_plain(name="charge", requires_approval=True)(lambda: bank.charge(10)["amount"])

    async def body(step, _):
        return (await agent.run(await work(step, "prompt"))).output

    run = repaired(body, "prompt")
    _, new = mailer.tokens
    app.answer(new, True)
    assert output(run.id) == '{"charge":10}'


def test_an_agents_own_handler_hands_the_new_resume_token_on(repaired, work, mailer):
    def hand_over(_context, _requests, token):
        mailer.send(token)

    agent = Agent(TestModel(), name="helper", capabilities=[HandleDeferredToolCalls(hand_over), CruxDurability()])
    agent.tool_plain(name="charge", requires_approval=True)(lambda: 10)

    async def body(step, _):
        await agent.run(await work(step, "prompt"))

    assert (repaired(body, "prompt").status, len(set(mailer.tokens))) == ("waiting", 2)
