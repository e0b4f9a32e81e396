"""A step never gets a result that was recorded for other work, and an edit that does no harm fails no run."""

import asyncio
import os
from dataclasses import dataclass, field
from functools import partial
from uuid import uuid4

import pytest
from pydantic import BaseModel, HttpUrl, RootModel

from crux_cloud import App, RunError
from crux_cloud.testing import replay
from tests.support import items

PRICES = {"tea": 3, "milk": 1, "jam": 2}
SKUS = ["tea", "milk"]


class Item(BaseModel):
    sku: str


@dataclass
class Line:
    sku: str

    def price(self):
        return PRICES[self.sku]


class Cart(BaseModel):
    items: list[str] = []
    page: HttpUrl | None = None


class Skus(RootModel[list[str]]):
    def __iter__(self):
        return iter(self.root)


def filled(sku):
    cart = Cart()
    cart.items.append(sku)
    return cart


def nested(sku):
    padding = dict.fromkeys(map(str, range(20)), 0)
    return padding | {"data": padding | {"object": padding | {"sku": sku}}}


def closing_over(step, _app, value, sku_of):
    return step.run("price", lambda: PRICES[sku_of(value)])


def by_a_machine(step, app, sku):
    step.send("price", app.shelf, sku, "SELL")
    return PRICES[sku]


def by_an_event(step, _app, sku):
    step.emit("price", "priced", {"sku": sku})
    return PRICES[sku]


WAYS = {
    "an argument": lambda step, app, sku: app.price(sku),
    "a keyword": lambda step, app, sku: app.price(sku=sku),
    "a model": lambda step, app, sku: step.run("price", lambda item: PRICES[item.sku], Item(sku=sku)),
    "the end of a long text": lambda step, app, sku: step.run(
        "price", lambda text: PRICES[text.strip()], sku.rjust(500_000)
    ),
    "the middle of a list": lambda step, app, sku: step.run(
        "price", lambda row: PRICES[row[400]], [*range(400), sku, *range(400)]
    ),
    "a closed-over text": lambda step, app, sku: closing_over(step, app, sku, str),
    "a closed-over dict": lambda step, app, sku: closing_over(step, app, {"sku": sku}, lambda each: each["sku"]),
    "an argument that it alters": lambda step, app, sku: step.run("price", lambda row: PRICES[row.pop()], [sku]),
    "a model's own list": lambda step, app, sku: step.run("price", lambda cart: PRICES[cart.items[0]], filled(sku)),
    "a URL": lambda step, app, sku: step.run("price", lambda cart: PRICES[cart.page.host], Cart(page=f"http://{sku}")),
    "a root model": lambda step, app, sku: step.run("price", lambda skus: PRICES[next(iter(skus))], Skus([sku])),
    "a deep field": lambda step, app, sku: step.run(
        "price", lambda it: PRICES[it["data"]["object"]["sku"]], nested(sku)
    ),
    "a default": lambda step, app, sku: step.run("price", lambda sku=sku: PRICES[sku]),
    "a method": lambda step, app, sku: step.run("price", Line(sku).price),
    "a child": lambda step, app, sku: step.invoke("price", app.child, sku),
    "an event": by_an_event,
    "a machine": by_a_machine,
}


def shop(body):
    app = App("test")
    app.price = app.step(name="price")(lambda sku: PRICES[sku])
    app.child = app.workflow("child")(lambda step, sku: PRICES[sku])
    app.shelf = app.machine("shelf", initial="open", states={"open": {"on": {"SELL": "open"}}})
    app.body = app.workflow("w")(partial(body, app))
    return app


def asleep(local_cloud, app):
    cloud = local_cloud(app)
    for sku in PRICES:
        app.shelf.create(sku)
    run = app.body.trigger()
    cloud.drain()
    return cloud, run


def assert_is_noticed(local_cloud, old, new):
    """Returns the output after a rollback and a retry."""
    cloud, run = asleep(local_cloud, old)
    export, recorded = old.runs.export(run.id), len(old.runs.get(run.id).steps)
    assert replay(old, export) == "waiting"
    with pytest.raises(RunError) as refusal:
        replay(new, export)
    assert refusal.value.code == "code_changed"

    cloud.deploy(new, keep=False)
    cloud.advance("1h")
    failed = old.runs.get(run.id)
    assert (failed.error.code, failed.error.is_bug, len(failed.steps)) == ("code_changed", True, recorded)

    cloud.deploy(old, keep=False)
    old.runs.retry(run.id)
    cloud.advance("3h")
    return old.runs.wait(run.id)


def output_after_an_edit(local_cloud, old, new):
    cloud, run = asleep(local_cloud, old)
    assert replay(new, old.runs.export(run.id)) == "waiting"
    cloud.deploy(new, keep=False)
    cloud.advance("3h")
    return new.runs.wait(run.id)


@pytest.mark.parametrize("way", WAYS)
def test_sorting_a_list_swaps_no_results(local_cloud, way):
    def body(skus, app, step, _):
        prices = {sku: WAYS[way](step, app, sku) for sku in skus}
        step.sleep("nap", "1h")
        return prices

    old, new = shop(partial(body, SKUS)), shop(partial(body, sorted(SKUS)))
    assert assert_is_noticed(local_cloud, old, new) == {"tea": 3, "milk": 1}


def in_branches(skus, app, step, _):
    prices = step.all("prices", [lambda step, sku=sku: app.price(sku) for sku in skus])
    step.sleep("nap", "1h")
    return dict(zip(skus, prices, strict=True))


def in_open_branches(skus, app, step, _):
    return dict(
        step.all("prices", [lambda step, sku=sku: [(sku, app.price(sku)), step.sleep("nap", "1h")][0] for sku in skus])
    )


async def in_tasks(skus, app, step, _):
    prices = await asyncio.gather(*map(app.price, skus))
    await step.sleep("nap", "1h")
    return dict(zip(skus, prices, strict=True))


def under_numbered_names(skus, _app, step, _):
    prices = {sku: step.run(f"price-{at}", PRICES.get, sku) for at, sku in enumerate(skus)}
    step.sleep("nap", "1h")
    return prices


def by_index(skus, _app, step, _):
    prices = {skus[at]: step.run("price", lambda: PRICES[skus[at]]) for at in range(2)}  # noqa: B023
    step.sleep("nap", "1h")
    return prices


def in_pairs(skus, _app, step, _):
    prices = {one: step.run("price", lambda: other and PRICES[one]) for one, other in (skus, skus[::-1])}  # noqa: B023
    step.sleep("nap", "1h")
    return prices


def after_their_own_sleeps(skus, app, step, _):
    def later(sku, step):
        step.sleep("due", f"{PRICES[sku] * 30}m")
        return sku, app.price(sku)

    return dict(step.all("prices", [partial(later, sku) for sku in skus]))


@pytest.mark.parametrize(
    "body", [in_branches, in_open_branches, in_tasks, under_numbered_names, by_index, in_pairs, after_their_own_sleeps]
)
def test_nor_does_it_in_other_shapes_of_loop(local_cloud, body):
    old, new = shop(partial(body, SKUS)), shop(partial(body, sorted(SKUS)))
    assert assert_is_noticed(local_cloud, old, new) == {"tea": 3, "milk": 1}


def test_nor_answers(local_cloud):
    def body(order, app, step, _):
        questions = {sku: step.question(f"ask {sku}") for sku in SKUS}
        answers = {sku: step.wait_for_answer("answer", questions[sku], timeout=0) for sku in order}
        step.sleep("nap", "1h")
        return answers

    old, new = shop(partial(body, SKUS)), shop(partial(body, sorted(SKUS)))
    assert assert_is_noticed(local_cloud, old, new) == {"tea": None, "milk": None}


def after_an_edit_of_waits(local_cloud, old, new):
    def body(waits, _app, step, _):
        events = [step.wait_for_event("priced", source, match=match, timeout=5) for source, match in waits]
        step.sleep("nap", "1h")
        return [event and event.payload["sku"] for event in events]

    cloud, run = asleep(local_cloud, app := shop(partial(body, old)))
    app.emit("priced", {"sku": "tea", "shop": 1})
    cloud.advance("1m")
    cloud.deploy(shop(partial(body, new)), keep=False)
    cloud.advance("1h")
    return app.runs.get(run.id)


TEA, MILK, JAM = (("priced", {"sku": sku}) for sku in PRICES)


@pytest.mark.parametrize(("old", "new"), [([TEA, MILK], [MILK, TEA]), ([JAM, MILK], [MILK, JAM])])
def test_nor_events_and_timeouts(local_cloud, old, new):
    assert after_an_edit_of_waits(local_cloud, old, new).error.code == "code_changed"


@pytest.mark.parametrize(
    "edit",
    [
        lambda source, match: ([source, "sold"], match),
        lambda source, match: (source, match | {"shop": 1}),
        lambda source, _match: (source, None),
    ],
    ids=["another source", "a narrower match", "a wider match"],
)
def test_a_loop_of_waits_may_be_adjusted(local_cloud, edit):
    assert after_an_edit_of_waits(local_cloud, [TEA, MILK], [edit(*TEA), edit(*MILK)]).output == ["tea", None]


def mailing(sent, program, as_lambdas=False):
    def body(_app, step, _):
        for mail in program:
            if mail == "nap":
                step.sleep("nap", "1h")
            elif as_lambdas:
                step.run("send", lambda: sent.append(mail))  # noqa: B023
            else:
                step.run("send", sent.append, mail)

    return shop(body)


@pytest.mark.parametrize("as_lambdas", [False, True])
@pytest.mark.parametrize(
    "edited",
    [["nap", "tips"], ["hello", "nap", "welcome", "nap", "tips"], ["tips", "nap", "offer"]],
    ids=["removed", "added at the head", "removed from the head"],
)
def test_no_mail_is_lost_or_sent_twice(local_cloud, edited, as_lambdas):
    sent = []
    old, new = mailing(sent, ["welcome", "nap", "tips"], as_lambdas), mailing(sent, edited, as_lambdas)
    cloud, run = asleep(local_cloud, old)
    cloud.deploy(new, keep=False)
    cloud.advance("3h")
    assert (old.runs.get(run.id).error.code, sent) == ("code_changed", ["welcome"])

    cloud.deploy(old, keep=False)
    old.runs.retry(run.id)
    cloud.drain()
    assert sent == ["welcome", "tips"]


def test_steps_are_reached_in_the_order_in_which_they_were_recorded(local_cloud):
    def body(names, _app, step, _):
        return [*(step.run(name, str, name) for name in names), step.sleep("nap", "1h")]

    old, new = shop(partial(body, ["a", "b"])), shop(partial(body, ["b", "a"]))
    assert assert_is_noticed(local_cloud, old, new) == ["a", "b", None]


def charge(step, undo=print):
    return step.run("charge", str, "paid", undo=undo)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (charge, lambda step: None),
        (charge, partial(charge, undo=None)),
        (lambda step: step.all("group", [charge]), lambda step: None),
        (
            lambda step: step.race(
                "race",
                {
                    "slow": lambda step: [charge(step), step.sleep("long", "1d")],
                    "quick": lambda step: step.run("go", int),
                },
            ),
            lambda step: step.race(
                "race", {"slow": lambda step: step.sleep("long", "1d"), "quick": lambda step: step.run("go", int)}
            ),
        ),
    ],
    ids=["the step", "its undo", "its group", "in a loser"],
)
def test_an_undo_that_may_be_needed_cannot_be_removed(local_cloud, before, after):
    def body(first, _app, step, _):
        first(step)
        step.sleep("nap", "1h")
        return "done"

    assert assert_is_noticed(local_cloud, shop(partial(body, before)), shop(partial(body, after))) == "done"


def test_nor_can_the_task_that_took_its_step(local_cloud):
    async def body(count, _app, step, _):
        await asyncio.gather(*(charge(step) for _ in range(count)))
        await step.sleep("nap", "1h")
        return "done"

    assert assert_is_noticed(local_cloud, shop(partial(body, 2)), shop(partial(body, 1))) == "done"


class Wider(Item):
    colour: str = "red"


@dataclass
class WiderLine(Line):
    notes: list = field(default_factory=list)
    colour: str = "red"


def cost(sku, client=None, currency="EUR"):
    return PRICES[sku if isinstance(sku, str) else sku["sku"] if isinstance(sku, dict) else sku.sku]


def with_a_rate(step, sku):
    rate = len(sku)
    return step.run("price", lambda: PRICES[sku] + rate - rate)


HARMLESS = {
    "the order of keys": (
        lambda step, sku: step.run("price", cost, {"sku": sku, "n": 1}),
        lambda step, sku: step.run("price", cost, {"n": 1.0, "sku": sku}),
    ),
    "an argument passed by name": (
        lambda step, sku: step.run("price", cost, sku),
        lambda step, sku: step.run("price", partial(cost, sku=sku)),
    ),
    "a client": (
        lambda step, sku: step.run("price", cost, sku),
        lambda step, sku: step.run("price", cost, sku, object()),
    ),
    "a model's new field": (
        lambda step, sku: step.run("price", cost, Item(sku=sku)),
        lambda step, sku: step.run("price", cost, Wider(sku=sku)),
    ),
    "a dataclass's new fields": (
        lambda step, sku: step.run("price", cost, Line(sku)),
        lambda step, sku: step.run("price", cost, WiderLine(sku)),
    ),
    "a renamed variable": (
        lambda step, sku: step.run("price", lambda: cost(sku)),
        lambda step, article: step.run("price", lambda: PRICES[article]),
    ),
    "one more closed-over value": (lambda step, sku: step.run("price", lambda: cost(sku)), with_a_rate),
    "a value that every use closes over": (
        lambda step, sku: step.run("price", lambda currency="EUR": cost(sku, currency=currency)),
        lambda step, sku: step.run("price", lambda currency="USD": cost(sku, currency=currency)),
    ),
    "a field that is no longer there": (
        lambda step, sku: step.run("price", cost, Wider(sku=sku, colour="red")),
        lambda step, sku: step.run("price", cost, Item(sku=sku)),
    ),
    "a numbered name that is used once": (
        lambda step, sku: [step.run(f"price {len(sku)}{PRICES[sku]}", str, sku), PRICES[sku]][1],
        lambda step, sku: [step.run(f"price {len(sku)}{PRICES[sku]}", str, "milk"), PRICES[sku]][1],
    ),
    "a name that is used once": (
        lambda step, sku: step.run(sku, cost, sku),
        lambda step, sku: step.run(sku, cost, sku, None, "USD"),
    ),
}


@pytest.mark.parametrize("edit", HARMLESS)
def test_a_harmless_edit_fails_no_run(local_cloud, edit):
    def body(price, _app, step, _):
        prices = [price(step, sku) for sku in SKUS]
        step.sleep("nap", "1h")
        return [*prices, price(step, "jam")]

    old, new = (shop(partial(body, price)) for price in HARMLESS[edit])
    assert output_after_an_edit(local_cloud, old, new) == [3, 1, 2]


def test_what_steps_alter_is_not_taken_for_an_edit(local_cloud):
    ledger, rows, calls = [], [{"sku": sku} for sku in PRICES], 0

    def count():
        nonlocal calls
        calls += 1

    def body(_app, step, _):
        memo = {}
        for row in rows:
            step.run("count", count)
            step.run("write", list.append, ledger, row["sku"])
            step.run("mark", lambda: row.update(done=True))  # noqa: B023
            step.run("read", lambda: len(ledger) + len(row))  # noqa: B023
            for _ in range(2):
                step.run("remember", memo.setdefault, "token", "t")
                step.run("recall", dict.get, memo, "token")
            step.sleep("nap", "1h")
        return ledger, calls

    assert output_after_an_edit(local_cloud, shop(body), shop(body)) == (list(PRICES), 3)


def test_closed_over_values_are_compared_only_once_the_code_has_changed(local_cloud):
    def body(_app, step, _):
        for trace_id in (uuid4().hex for _ in SKUS):
            step.run("price", lambda: len(trace_id))  # noqa: B023
        step.sleep("nap", "1h")

    cloud, run = asleep(local_cloud, app := shop(body))
    assert replay(app, app.runs.export(run.id)) == "waiting"
    cloud.advance("1h")
    assert app.runs.get(run.id).status == "completed"


def test_a_step_that_keeps_failing_may_be_given_other_arguments(local_cloud):
    def body(clean, app, step, _):
        return [app.price(clean(sku)) for sku in ["tea", " milk"]]

    old, new = shop(partial(body, str)), shop(partial(body, str.strip))
    cloud, run = asleep(local_cloud, old)
    cloud.advance("1m")
    assert old.runs.get(run.id).error.cause_type == "KeyError"
    cloud.deploy(new, keep=False)
    new.runs.retry(run.id)
    cloud.drain()
    assert new.runs.wait(run.id) == [3, 1]


def test_a_questions_address_is_no_difference_where_it_is_unknown(local_cloud, monkeypatch):
    def body(_app, step, _):
        for _ in range(2):
            step.run("ask", str, step.question("ok").url)
        step.sleep("nap", "1h")

    _, run = asleep(local_cloud, app := shop(body))
    export = app.runs.export(run.id)
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name != "CRUX_API_URL"})
        assert replay(app, export) == "waiting"


def test_any_value_can_be_an_argument(app, cloud):
    cycle, shared = [], [0]
    cycle.append(cycle)
    for _ in range(60):
        shared = [shared, shared]
    values = [cycle, shared, "\ud83d", 10**5000, float("nan"), b"\xff" * 10**6, {(1, 2): {3}}, Line, set(range(5000))]

    @app.workflow("w")
    def body(step, _):
        for value in values:
            step.run("take", lambda _: None, value)
        step.sleep("nap", 1)

    run = body.trigger()
    cloud.advance(5)
    assert app.runs.get(run.id).status == "completed"


def test_a_large_value_is_read_once_however_many_steps_have_it(app, cloud):
    reads = []

    @dataclass
    class Row:
        id: int

        def __getattribute__(self, name):
            reads.append(name)
            return super().__getattribute__(name)

    @app.workflow("w")
    def body(step, _):
        rows = list(map(Row, range(100)))
        return sum(step.run("take", lambda rows, at: at, rows, at) for at in range(100))

    run = body.trigger()
    cloud.drain()
    assert (app.runs.wait(run.id), reads.count("id")) == (4950, 100)


def test_an_erasure_removes_the_digests(app, cloud):
    app.workflow("w", on="joined")(lambda step, event: step.run("greet", len, event.payload["name"]))
    app.emit("joined", {"name": "Ada"})
    cloud.drain()
    assert ["given" in item for item in items(cloud, "step")] == [True]
    app.erase("joined", match={"name": "Ada"})
    cloud.advance("10m")
    assert not any("given" in item for item in items(cloud, "step"))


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
    cloud.deploy(app, keep=False)
    cloud.advance("1h")
    with pytest.raises(RunError, match="fewer steps named 'p'"):
        app.runs.wait(run.id)

    taken.insert(0, "A")
    app.runs.retry(run.id)
    cloud.drain()
    assert app.runs.wait(run.id) == ["A", "B"]
