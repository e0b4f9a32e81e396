"""Each row of the manual's table for erasure: what is owned, shared, someone else's or unreached."""

import asyncio
import base64
import unicodedata
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import count

import boto3
import pytest

from crux_cloud import Batch, RunError
from tests.support import crash, items, job_items, relay, through_deaths, traces_of, work

ORDERS = [
    {"customer": "c1", "name": "Lovelace", "note": "thanks", "born": 1815},
    {"customer": "c2", "name": "Hopper", "note": "at the door", "born": 1906},
    {"customer": "c10", "name": "Noether", "note": "", "born": 1882},
]


def erased(app, cloud, pattern="order.*", match=None, **options):
    job = app.erase(pattern, match={"customer": "c1"} if match is None else match, **options)
    cloud.advance("2m")
    return app.runs.wait(job.id)


def place_orders(app, cloud, orders=ORDERS):
    for order in orders:
        app.emit("order.placed", order)
    cloud.drain()


def shop(app, how, refunds, nap=0):
    """A batch of orders that starts a child for each, whose template says "thanks"."""

    @app.workflow("ship")
    def ship(step, order):
        step.run("charge", lambda: order["customer"], undo=refunds.append)
        step.sleep("pack", nap)
        return f"{order['text']}, {order['name']}"

    def start_all(step, orders):
        return step.all("ship", [lambda step, it=order: step.invoke("one", ship, it) for order in orders])

    dispatcher = app.workflow("dispatch")(start_all)

    def orders_of(events):
        return [event.payload | {"text": "thanks for your order"} for event in events]

    async def gathered(step, events):
        return await asyncio.gather(*(step.invoke(f"one {at}", ship, it) for at, it in enumerate(orders_of(events))))

    bodies = {
        "directly": lambda step, events: start_all(step, orders_of(events)),
        "by a dispatcher": lambda step, events: step.invoke("dispatch", dispatcher, orders_of(events)),
        "by triggers": lambda step, events: [step.run("go", ship.trigger, it).id for it in orders_of(events)],
        "by tasks": gathered,
    }
    app.workflow("batch", on="order.placed", batch=Batch(3, "1m"))(bodies[how])


WAYS = ["directly", "by a dispatcher", "by triggers", "by tasks"]


@pytest.mark.parametrize("how", WAYS)
def test_of_a_batchs_children_only_hers_is_erased(app, cloud, how):
    shop(app, how, [])
    place_orders(app, cloud)
    before = {run.input["customer"]: run for run in app.runs.list("ship")}
    counts = erased(app, cloud)

    assert [app.runs.get(run.id) == run for _, run in sorted(before.items())] == [False, True, True]
    assert (traces_of(cloud, "lovelace"), counts["runs"]) == ([], 1)
    assert counts["shared_runs"] == 1 + (how == "by a dispatcher")


@pytest.mark.parametrize("how", WAYS)
def test_of_a_batchs_live_children_only_hers_is_cancelled_and_refunded(app, cloud, how):
    shop(app, how, refunds := [], nap="1h")
    place_orders(app, cloud)
    preview = erased(app, cloud, cancel=True, dry_run=True)
    assert (preview["cancelled"], preview["runs"], refunds) == (1, 1, [])

    counts = erased(app, cloud, cancel=True)
    assert (counts["cancelled"], counts["runs"], counts["left"]) == (1, 1, preview["left"])
    assert list(counts["left"]) == ([] if how == "by triggers" else ["shared"])
    cloud.advance("2h")
    assert (refunds, Counter(run.status for run in app.runs.list("ship"))) == (["c1"], {"completed": 2, "cancelled": 1})

    assert (erased(app, cloud, cancel=True)["live"], traces_of(cloud, "lovelace"), job_items(cloud)) == (0, [], [])
    assert sorted(str(run.output) for run in app.runs.list("ship", "completed")) == [
        "thanks for your order, Hopper",
        "thanks for your order, Noether",
    ]


def test_a_shared_parent_that_the_cancel_of_her_child_fails_undoes_nothing_and_can_be_retried(app, cloud):
    child, undone = app.workflow("child")(lambda step, order: step.sleep("nap", "1h")), []

    @app.workflow("batch", on="order.placed", batch=Batch(3, "1m"))
    def batch(step, events):
        step.run("book a van", str, undo=undone.append)
        for event in events:
            step.invoke("one", child, event.payload)

    place_orders(app, cloud)
    (parent,) = erased(app, cloud, cancel=True)["left"]["shared"]["runs"]
    assert (app.runs.get(parent).status, undone) == ("failed", [])
    app.runs.retry(parent)
    cloud.advance("4h")
    assert (app.runs.get(parent).status, erased(app, cloud)["live"], traces_of(cloud, "lovelace")) == (
        "completed",
        0,
        [],
    )


@pytest.mark.parametrize(
    "compute",
    [
        lambda order: f"passport_{order['name']}.pdf",
        lambda order: f"{order['name']}様",
        lambda order: f"age {2030 - order['born']}",
        lambda order: base64.b64encode(order["name"].encode()).decode(),
    ],
)
def test_a_shared_run_loses_what_it_computed(app, cloud, compute):
    @app.workflow("batch", on="order.placed", batch=Batch(2, "1m"))
    def batch(step, events):
        step.progress([compute(event.payload) for event in events])
        values = [step.run(f"for {compute(event.payload)}", compute, event.payload) for event in events]
        raise ValueError(values)

    app.workflow("alert", on="crux.run.failed")(lambda step, event: event.payload["error"]["message"])
    place_orders(app, cloud, [hers := ORDERS[0] | {"name": "山田太郎"}, ORDERS[1]])
    assert traces_of(cloud, compute(hers).lower())
    assert (erased(app, cloud)["live"], traces_of(cloud, compute(hers).lower())) == (0, [])


def test_a_run_keeps_what_it_recorded_before_her_event_came(app, cloud):
    @app.workflow("w", tags=lambda shop: {"shop": shop})
    def body(step, _):
        first = step.wait_for_event("first", "order.placed").payload["name"]
        step.all("group", [lambda step: step.run("inner", str, "early")])
        second = step.wait_for_event("second", "order.placed", match={"customer": "c1"}).payload["name"]
        return step.run("both", len, first + second)

    run = body.trigger("paris")
    for order in (ORDERS[1], ORDERS[0]):
        cloud.advance("1s")
        place_orders(app, cloud, [order])
    assert erased(app, cloud)["shared_runs"] == 1

    run = app.runs.get(run.id)
    assert [step.name for step in run.steps] == ["first", "group", "inner", "erased", "erased"]
    assert (run.steps[0].result.payload, run.steps[2].result, run.steps[4].result) == (ORDERS[1], "early", "erased")
    assert (run.input, run.output, list(app.runs.list(tags={"shop": "paris"}))) == ("paris", "erased", [run])


def test_a_step_that_follows_a_tasks_wait_is_blanked_wherever_the_journal_puts_it(app, cloud):
    @app.workflow("w")
    async def body(step, _):
        event, _ = await asyncio.gather(step.wait_for_event("w", "order.placed"), step.sleep("nap", 0))
        await step.run("shout", str.upper, event.payload["name"][::-1])

    body.trigger()
    place_orders(app, cloud, ORDERS[:1])
    erased(app, cloud)
    assert traces_of(cloud, "ecalevol") == []


@pytest.mark.parametrize(
    ("given", "erased_ones"),
    [
        (lambda order: f"passport_{order['name']}.pdf", 1),
        (lambda order: order["name"].upper(), 1),
        (lambda order: unicodedata.normalize("NFD", order["name"]), 1),
        (lambda order: order["name"].encode(), 1),
        (lambda order: {order["name"]: 1}, 1),
        (lambda order: f"/customers/{order['customer']}", 1),
        (lambda order: {"customer": order["name"]}, 1),
        (lambda order: {"currency": order["currency"]}, 0),
        (lambda order: order["name"][::-1], 0),
    ],
)
def test_an_input_that_names_nobody_is_judged_by_her_strings_and_never_cancelled(app, cloud, given, erased_ones):
    child = app.workflow("child")(lambda step, _: step.sleep("nap", "1h"))
    app.workflow("batch", on="order.placed", batch=Batch(2, "1m"))(
        lambda step, events: [step.run("go", lambda it=event: child.trigger(given(it.payload)).id) for event in events]
    )
    names = {"c1": "Zoë Ann", "c10": "Zoë Anna"}
    place_orders(app, cloud, [{"customer": id_, "name": name, "currency": "EUR"} for id_, name in names.items()])
    assert erased(app, cloud, cancel=True)["live"] == erased_ones
    cloud.advance("2h")
    erased(app, cloud)

    others, hers = app.runs.list("child", "completed")
    assert (others.input != "erased", hers.input == "erased") == (True, bool(erased_ones))


def test_her_strings_are_followed_from_a_run_that_was_left_although_none_was_kept(app, cloud):
    last = app.workflow("last")(lambda step, name: name)
    middle = app.workflow("middle")(
        lambda step, names: (
            step.sleep("nap", "1h") or [step.run("go", lambda it=it: last.trigger(it).id) for it in names]
        )
    )
    app.workflow("batch", on="order.placed", batch=Batch(3, "1m"))(
        lambda step, events: step.run("go", lambda: middle.trigger([event.payload["name"] for event in events]).id)
    )
    place_orders(app, cloud)
    assert (erased(app, cloud)["live"], len(traces_of(cloud, "lovelace"))) == (1, 1)
    cloud.advance("2h")
    erased(app, cloud)
    assert (traces_of(cloud, "lovelace"), [run.output for run in app.runs.list("last")]) == (
        [],
        ["Noether", "Hopper", "erased"],
    )


def test_her_strings_are_followed_from_a_run_that_was_left_although_anothers_erasure_has_blanked_it(app, cloud):
    @app.workflow("collect")
    def collect(step, _):
        names = [step.wait_for_event("next", "order.placed").payload["name"] for _ in range(2)]
        step.sleep("nap", "1h")
        step.emit("thank", "thanked", f"Dear {names[1]}")
        step.emit("done", "thanked", "unrelated")

    collect.trigger()
    place_orders(app, cloud, [ORDERS[1], ORDERS[0]])
    assert erased(app, cloud)["left"]["shared"]["count"] == 1
    cloud.advance("1h")
    assert erased(app, cloud, match={"customer": "c2"})["shared_runs"] == 1

    assert erased(app, cloud)["live"] == 0
    assert (traces_of(cloud, "lovelace"), job_items(cloud)) == ([], [])
    assert traces_of(cloud, "unrelated")


def test_an_erasure_that_repeats_its_first_page_still_knows_her_strings(app, cloud):
    child = app.workflow("child")(lambda step, _: None)
    app.workflow("batch", on="order.placed", batch=Batch(2, "1m"))(
        lambda step, events: (
            step.sleep("nap", "1s")
            or [step.run("go", lambda it=event: child.trigger(it.payload["name"]).id) for event in events]
        )
    )
    place_orders(app, cloud, ORDERS[:2])

    def interfere(request, send):
        """The batch ends just after the reading, and the worker dies before it has recorded the page."""
        if (
            not happened
            and "'judgement'" in str(request.params.get("TransactItems"))
            and "left#" in str(request.params)
        ):
            happened.append("ended")
            cloud.advance("2s")
        if happened == ["ended"] and request.params.get("Item", {}).get("method") == {"S": "job"}:
            happened.append("died")
            crash()
        return send()

    happened, job = [], app.erase("order.*", match={"customer": "c1"})
    with cloud.intercept(interfere):
        through_deaths(cloud, timedelta(hours=1))
    assert (happened, app.runs.wait(job.id)["live"], traces_of(cloud, "lovelace")) == (["ended", "died"], 0, [])


def test_two_people_of_one_batch_are_erased_one_after_the_other(app, cloud):
    shop(app, "by a dispatcher", [])
    place_orders(app, cloud)
    erased(app, cloud)
    assert erased(app, cloud, match={"customer": "c2"})["runs"] == 1
    assert (traces_of(cloud, "hopper"), bool(traces_of(cloud, "noether"))) == ([], True)


@pytest.fixture
def bills(app, cloud):
    bill = app.workflow("bill")(lambda step, given: step.run("s", str, given))
    inputs = {
        "hers": {"customer": "c7", "name": "Lovelace"},
        "hers, deep and large": {"orders": [{"customer": "c7", "name": "Lovelace" * 10_000}]},
        "among others": [{"customer": "c7", "name": "Lovelace"}, {"customer": "c8"}],
        "in a list of ids": {"customer": ["c7", "c8"], "name": "Lovelace"},
        "another's": {"customer": "c8", "friend": "c7"},
        "nobody's": "c7",
    }
    runs = {name: bill.trigger(given).id for name, given in inputs.items()}
    runs["tagged"] = bill.trigger("Lovelace", tags={"customer": "c7"}).id
    cloud.drain()
    return runs


def test_under_two_stars_a_run_is_erased_for_its_input_or_its_tags(app, cloud, bills):
    counts = erased(app, cloud, "**", {"customer": "c7"})
    assert (counts["runs"], counts["shared_runs"], counts["left"], traces_of(cloud, "lovelace")) == (3, 2, {}, [])
    assert [name for name, id_ in bills.items() if app.runs.get(id_).input != "erased"] == ["another's", "nobody's"]


def test_under_a_narrower_pattern_such_runs_are_only_reported(app, cloud, bills):
    before, counts = traces_of(cloud, "lovelace"), erased(app, cloud, "user.*", {"customer": "c7"}, cancel=True)
    named = {id_ for name, id_ in bills.items() if name not in ("another's", "nobody's")}
    left = counts["left"]["outside_pattern"]
    assert (counts["runs"], counts["live"], left["count"], set(left["runs"])) == (0, 0, 5, named)
    assert traces_of(cloud, "lovelace") == before


def test_an_empty_match_erases_no_run_for_its_input(app, cloud, bills):
    counts = erased(app, cloud, "**", {})
    assert (counts["runs"], counts["shared_runs"], counts["left"]) == (0, 0, {})


def test_a_run_with_the_same_id_for_something_else_is_not_cancelled_for_having_received_her_event(app, cloud):
    order = app.workflow("order")(lambda step, _: step.wait_for_event("w", "user.joined") and step.sleep("nap", "1h"))
    run = order.trigger({"id": 7})
    app.emit("user.joined", {"id": 7})
    cloud.drain()
    counts = erased(app, cloud, "user.*", {"id": 7}, cancel=True)
    assert (app.runs.get(run.id).status, sorted(counts["left"])) == ("waiting", ["outside_pattern", "shared"])

    assert erased(app, cloud, "order.*", {"id": 7})["left"].keys() == {"outside_pattern"}


@pytest.mark.parametrize("by", ["run", "subscriber", "error"])
@pytest.mark.parametrize("size", [1, 10_000])
def test_a_run_that_got_her_answer_is_shared(app, cloud, by, size):
    tokens = []

    @app.workflow("asker")
    def asker(step, _):
        question = step.question("q")
        step.run("tell", tokens.append, question.token)
        with suppress(Exception):
            return step.run("reverse", lambda it: it[::-1], step.wait_for_answer("a", question).value)

    def answer(event):
        name = event.payload["name"] * size
        return (app.answer(tokens[0], error=name) if by == "error" else app.answer(tokens[0], name)).duplicate

    if by == "subscriber":
        app.subscriber("s", on="order.placed")(answer)
    else:
        app.workflow("hers", on="order.placed")(lambda step, event: step.run("answer", answer, event))
    run = asker.trigger("kept")
    cloud.drain()
    place_orders(app, cloud, ORDERS[:1])

    assert (erased(app, cloud)["shared_runs"], traces_of(cloud, "lovelace"), traces_of(cloud, "ecalevol")) == (
        1,
        [],
        [],
    )
    assert (app.runs.get(run.id).input, app.runs.get(run.id).steps[1].name) == ("kept", "tell")


def hops(app, number):
    """Runs that each wait for an event and emit the next. The last hop's run is the oldest."""
    hop = app.workflow("hop")(
        lambda step, at: step.emit("e", f"hop.{at + 1}", step.wait_for_event("w", f"hop.{at}").payload).id
    )
    for at in reversed(range(number)):
        hop.trigger(at)


@pytest.mark.parametrize("bystanders", [5, pytest.param(600, marks=pytest.mark.slow)])
def test_a_chain_of_ten_hops_has_no_other_run_read_more_than_twice(app, cloud, bystanders):
    hops(app, 10)
    other = app.workflow("other")(lambda step, _: step.run("s", int))
    others = {f"run#{other.trigger().id}" for _ in range(bystanders)}
    cloud.drain()
    app.emit("hop.0", ORDERS[0])
    cloud.drain()
    reads = Counter()

    def note_reads(request, send):
        reply = send()
        found = [reply.get("Item"), *reply.get("Items", ()), *reply.get("Responses", {}).get(cloud.table_name, ())]
        reads.update(item["pk"]["S"] for item in found if item and item.get("kind") == {"S": "run"})
        return reply

    job = app.erase("hop.0", match={"customer": "c1"})
    with cloud.intercept(note_reads):
        cloud.drain()
    assert (app.runs.wait(job.id)["shared_runs"], traces_of(cloud, "lovelace")) == (10, [])
    assert {reads[each] for each in others} == {2}
    assert (bool(list(app.runs.list("crux.erasure-reader"))), job_items(cloud)) == (bystanders > 100, [])


@pytest.fixture
def large_table(app, cloud):
    with boto3.resource("dynamodb").Table(cloud.table_name).batch_writer() as rows:
        for number in range(1500):
            rows.put_item({"pk": f"mine#{number}", "sk": "row", "kind": "input", "v": 99})
    place_orders(app, cloud)


def until_readers_have_started(app, cloud):
    while not [item for item in items(cloud, "run") if item["workflow"]["S"] == "crux.erasure-reader"]:
        relay(cloud)
        work(cloud)


def test_a_reading_that_large_values_slow_down_goes_on_where_it_stopped(app, cloud):
    for number in range(40):
        app.emit("order.placed", {"customer": f"c{number % 2}", "text": "x" * 70_000})
    cloud.drain()

    def slowly(request, send):
        if request.operation == "GetObject" and next(fetches) < 30:
            cloud.skip("11s")
        return send()

    fetches, job = count(), app.erase("order.*", match={"customer": "c1"})
    with cloud.intercept(slowly):
        cloud.advance("1h")
    assert (app.runs.wait(job.id)["events"], len(list(app.runs.list("crux.erasure-reader"))) > 5) == (20, True)


def test_a_cancelled_erasure_stops_its_readers_and_keeps_nothing(app, cloud, large_table):
    job = app.erase("order.*", match={"customer": "c1"})
    until_readers_have_started(app, cloud)
    app.runs.cancel(job.id)
    cloud.advance("1m")
    assert ({run.status for run in app.runs.list("crux.erasure-reader")}, job_items(cloud)) == ({"completed"}, [])
    with pytest.raises(RunError, match="cancelled"):
        app.runs.wait(job.id)


def test_a_reader_that_someone_cancels_is_replaced(app, cloud, large_table):
    job = app.erase("order.*", match={"customer": "c1"})
    until_readers_have_started(app, cloud)
    for reader in app.runs.list("crux.erasure-reader"):
        app.runs.cancel(reader.id)
    cloud.advance("1m")
    assert (app.runs.wait(job.id)["events"], traces_of(cloud, "lovelace")) == (1, [])


def by_customer(given):
    return {"customer": getattr(given, "payload", given)["customer"]}


def erased_either_way(app, cloud, way, **options):
    if way != "tags":
        return erased(app, cloud, way, **options)
    job = app.runs.erase(tags={"customer": "c1"}, **options)
    cloud.advance("2m")
    return app.runs.wait(job.id)


def charging(app, refunds, **options):
    @app.workflow("charge", **options)
    def charge(step, given):
        step.run("charge", str, "paid", undo=lambda _: refunds.append(step.run_id))
        step.sleep("pack", "1h")

    return charge


@pytest.mark.parametrize("way", ["order.*", "tags"])
def test_her_transition_of_his_instance_does_not_cancel_his_run(app, cloud, way):
    parcel = app.machine("parcel", initial="new", states={"new": {"on": {"OK": "ok"}}, "ok": {}}, data=dict)
    charging(app, refunds := [], on="parcel.ok")
    app.workflow("approve", on="order.placed", tags=by_customer)(lambda step, _: step.send("s", parcel, "his", "OK"))
    parcel.create("his", data=ORDERS[1])
    place_orders(app, cloud, ORDERS[:1])
    assert (list(erased_either_way(app, cloud, way, cancel=True)["left"]), refunds) == (["shared"], [])
    assert parcel.get("his").data == ORDERS[1]


@pytest.mark.parametrize("way", ["order.*", "tags"])
def test_a_chat_that_her_message_opened_is_shared_once_it_has_taken_anothers(app, cloud, way):
    charge = charging(app, refunds := [], tags=by_customer)

    @app.workflow("room", on="order.placed", key=lambda _: "room", tags=by_customer)
    def room(step, event):
        while event:
            step.run("go", lambda it=event: charge.trigger(it.payload).id)
            event = step.wait_for_event("next", "order.placed", timeout="1h")

    for order in ORDERS[:2]:
        place_orders(app, cloud, [order])
    his, hers = app.runs.list("charge")
    erased_either_way(app, cloud, way, cancel=True)
    cloud.advance("2h")
    assert (refunds, app.runs.get(his.id).input, len(list(app.runs.list("room", "completed")))) == (
        [hers.id],
        ORDERS[1],
        1,
    )
    assert (erased_either_way(app, cloud, way)["live"], traces_of(cloud, "lovelace")) == (0, [])


def test_a_run_that_hers_started_with_anothers_tag_is_not_cancelled(app, cloud):
    charge = charging(app, refunds := [])
    app.workflow("gift", on="order.placed")(
        lambda step, event: step.run("go", lambda: charge.trigger(event.payload["name"], tags={"customer": "c2"}).id)
    )
    place_orders(app, cloud, ORDERS[:1])
    assert (list(erased(app, cloud, cancel=True)["left"]), refunds) == (["shared"], [])


def test_a_shared_runs_successor_is_not_cancelled_for_naming_her(app, cloud):
    app.workflow("ledger")(
        lambda step, _: step.continue_as_new({"last": step.wait_for_event("w", "order.placed").payload})
    ).trigger()
    place_orders(app, cloud, ORDERS[:1])
    assert (list(erased(app, cloud, "**", cancel=True)["left"]), next(app.runs.list()).status) == (
        ["shared"],
        "waiting",
    )


def test_an_inherited_tag_does_not_make_a_child_someone_elses(app, cloud):
    mail = app.workflow("mail", tags=lambda _: {"channel": "email"})(lambda step, text: None)
    app.workflow("his")(
        lambda step, _: step.invoke(
            "mail", mail, f"A gift from {step.wait_for_event('w', 'order.placed').payload['name']}"
        )
    ).trigger(tags={"customer": "c2"})
    place_orders(app, cloud, ORDERS[:1])
    assert (erased(app, cloud)["shared_runs"], traces_of(cloud, "lovelace")) == (2, [])


@pytest.mark.parametrize("source", ["input", "step"])
def test_a_parent_loses_what_it_gave_her_child_and_what_it_passed_on_of_its_error(app, cloud, source):
    @app.workflow("pay", tags=by_customer)
    def pay(step, order):
        raise ValueError(f"The card of {order['name']} was declined")

    @app.workflow("nightly")
    def nightly(step, orders):
        step.run("before", str, "kept")
        for order in orders or step.run("fetch", lambda: ORDERS):
            try:
                step.invoke("pay", pay, order)
            except RunError as error:
                step.emit("tell", "declined", str(error)[-30:])

    run = nightly.trigger(ORDERS if source == "input" else None)
    cloud.drain()
    assert (erased_either_way(app, cloud, "tags")["live"], traces_of(cloud, "lovelace")) == (0, [])
    assert [event.payload == "erased" for event in app.events.list("declined")] == [False, False, True]
    assert app.runs.get(run.id).steps[0].result == ("erased" if source == "input" else "kept")


def test_under_two_stars_an_instances_data_is_erased_for_naming_her(app, cloud):
    parcel = app.machine("parcel", initial="new", states={"new": {"on": {"OK": "ok"}}, "ok": {}}, data=dict)
    for id_, order in {"still": ORDERS[0], "moved": ORDERS[0], "his": ORDERS[1]}.items():
        parcel.create(id_, data=order)
    parcel.send("moved", "OK")
    counts = erased(app, cloud, "**")
    assert (counts["instances"], counts["events"], traces_of(cloud, "lovelace")) == (2, 1, [])
    assert parcel.get("his").data == ORDERS[1]


def test_the_handler_of_her_runs_cancel_does_its_work_and_is_then_erased(app, cloud):
    charging(app, [], on="order.placed")
    done = []
    app.workflow("clean-up", on="crux.run.cancelled")(
        lambda step, _: step.sleep("s", 2) or step.run("d", done.append, 1)
    )
    place_orders(app, cloud, ORDERS[:1])
    counts = erased(app, cloud, cancel=True)
    assert (counts["cancelled"], counts["runs"], counts["live"], done) == (1, 2, 0, [1])


def test_a_run_that_is_left_as_shared_and_then_found_to_be_owned_leaves_no_note(app, cloud):
    """The quick run ends between two rounds of the first erasure. The slow one keeps that from finishing."""
    for name in ("quick", "slow"):
        app.workflow(name, on="order.*", batch=Batch(2, "10m"))(lambda step, _: step.sleep("nap", "1h"))
    app.emit("order.paid", {"customer": "c1"})
    place_orders(app, cloud, ORDERS[:1])
    to_end = list(app.runs.list("quick"))

    def end_once_left(request, send):
        reply = send()
        if to_end and "Write" in request.operation and "job#left#runs" in str(request.params):
            app.runs.cancel(to_end.pop().id)
            app.emit("order.placed", ORDERS[0])  # This calls for another round.
        return reply

    with cloud.intercept(end_once_left):
        assert erased(app, cloud, "order.placed")["left"]["shared"]["count"] == 1
    cloud.advance("2h")
    assert erased(app, cloud)["left"] == {}
    assert not job_items(cloud)
