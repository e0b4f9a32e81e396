"""The types and sizes of steps' results, and of the other values that a run stores."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Annotated
from zoneinfo import ZoneInfo

import boto3
import pytest
from pydantic import BaseModel, BeforeValidator, SecretStr

from crux_cloud import ConfigError, SignalError, WriteError

MEGABYTE = "x" * 1_000_000


class Price(BaseModel):
    amount: Decimal
    at: datetime


class Discounted(Price):
    percent: int


class Login(BaseModel):
    password: SecretStr


@dataclass
class Point:
    at: tuple[int, int]


PRICE = Price(amount="1.10", at=datetime(2030, 1, 1, tzinfo=UTC))


def prices(_unused=None) -> "dict[str, list[Price]]":
    return {"a": [PRICE]}


def point() -> Point:
    return Point((1, 2))


def subclass() -> Price:
    return Discounted(**dict(PRICE), percent=5)


def login() -> Login:
    return Login(password="x")


@pytest.mark.parametrize(
    ("fn", "returns", "expected"),
    [
        (partial(prices, 1), None, {"a": [PRICE]}),
        (point, None, Point((1, 2))),
        (lambda: PRICE, Price, PRICE),
        (PRICE.model_dump, Price, PRICE),
    ],
)
def test_a_declared_type_is_the_same_on_every_pass(app, cloud, fn, returns, expected):
    seen = []
    app.workflow("w")(lambda step, _: seen.append(step.run("s", fn, returns=returns)) or step.sleep("nap", 1)).trigger()
    cloud.advance(1)
    assert seen == [expected] * 2
    assert repr(seen[0]) == repr(seen[1])


@pytest.mark.parametrize("length", [1000, 1001, 2000, 2001])
def test_a_long_list_comes_back_whole(app, cloud, length):
    items = [[number, "é,]", {"at": None}][number % 3] for number in range(length)]
    results = [items, {'say "so"': 1, "items": items, "within": {"items": items}}, tuple(items)]

    @app.workflow("w")
    def body(step, _):
        return [step.run(f"s{number}", results.__getitem__, number) for number in range(len(results))]

    run = body.trigger()
    cloud.drain()
    assert app.runs.get(run.id).output == results


@pytest.mark.parametrize(("fn", "cause"), [(lambda: PRICE, "returns="), (subclass, "read back"), (login, "secret")])
def test_a_model_that_would_not_come_back_is_refused(app, cloud, fn, cause):
    run = app.workflow("w")(lambda step, _: step.run("s", fn)).trigger()
    cloud.advance("1m")
    error = app.runs.get(run.id).error
    assert (error.code, error.attempts, cause in str(error)) == ("invalid_result", 1, True)


def test_a_large_result_is_stored_and_one_over_the_limit_fails_once(app, cloud):
    calls = []

    @app.workflow("w")
    def body(step, _):
        large = step.run("large", lambda: calls.append("large") or MEGABYTE)
        step.sleep("nap", 1)
        step.run("huge", lambda: calls.append("huge") or large * 6)

    run = body.trigger()
    cloud.advance("1m")
    run = app.runs.get(run.id)

    assert (calls, run.steps[0].result, run.error.code) == (["large", "huge"], MEGABYTE, "too_large")
    assert all(part in str(run.error) for part in ("'huge'", "6,000,002 bytes", "5,242,880"))


def test_large_values_travel_everywhere(app, cloud):
    heard = []
    app.subscriber("s", on=app.signal("reply").when(n=1))(lambda event: heard.append(event.payload["text"]))
    child = app.workflow("child")(
        lambda step, text: text + step.wait_for_event("w", "reply", match={"n": 1}).payload["text"]
    )
    app.workflow("parent", on="start")(lambda step, event: step.invoke("i", child, event.payload))

    (run_id,) = app.emit("start", MEGABYTE * 4).run_ids
    cloud.drain()
    assert app.emit("reply", {"n": 1, "text": MEGABYTE}).woken == 1
    cloud.drain()

    assert (app.runs.wait(run_id) == MEGABYTE * 5, heard == [MEGABYTE]) == (True, True)
    assert len(app.runs.get(run_id).input.payload) == 4_000_000


def test_a_refused_or_repeated_emit_leaves_no_object(app, cloud, rows):
    app.emit("e", MEGABYTE, idempotency_key="k", writes=[rows.insert("a")])
    app.emit("e", MEGABYTE, idempotency_key="k")
    with pytest.raises(WriteError):
        app.emit("e", MEGABYTE, writes=[rows.insert("a")])
    with pytest.raises(SignalError, match="over the limit"):
        app.workflow("w")(lambda step, _: None).trigger(MEGABYTE * 6)
    assert boto3.client("s3").list_objects_v2(Bucket=cloud.bucket_name)["KeyCount"] == 1


def test_a_huge_error_is_cut_and_not_lost(app, cloud):
    def fail():
        raise ValueError(f"first\ud800{MEGABYTE}last")

    run = app.workflow("w", retries=0)(lambda step, _: step.run("s", fail)).trigger()
    cloud.drain()
    message = str(app.runs.get(run.id).error)
    assert ("first" in message, message.endswith("last"), "characters cut" in message) == (True, True, True)
    assert len(message) < 3000


def test_the_librarys_own_results_and_constructors_need_no_annotation(app, cloud):
    @app.workflow("child")
    def child(step, price: Price): ...

    @app.workflow("w")
    def body(step, _):
        assert step.run("point", Point, (1, 2)) == Point((1, 2))
        assert step.run("price", Price.model_validate, dict(PRICE)) == PRICE
        return step.run("emit", lambda: app.emit("e")).name, step.run("start", child.trigger, PRICE).workflow

    run = body.trigger()
    cloud.drain()
    assert app.runs.wait(run.id) == ("e", "child")


def test_an_annotation_in_text_finds_a_local_type_or_says_that_it_cannot(app, cloud):
    class Local(BaseModel):
        n: int

    @app.workflow("found")
    def found(step, given: "Local"): ...

    @app.workflow("missing")
    def missing(step, given: "Nowhere"): ...  # noqa: F821

    assert found.trigger({"n": "1"}).input == Local(n=1)
    with pytest.raises(ConfigError, match="Nowhere"):
        missing.trigger({})


def test_a_validator_that_crashes_is_a_recorded_refusal_that_quotes_no_value(app, cloud):
    trimmed = Annotated[str, BeforeValidator(lambda text: text.strip())]
    run = app.workflow("w")(lambda step, _: step.run("s", int, returns=trimmed)).trigger()
    cloud.drain()
    assert app.runs.get(run.id).steps[0].error.code == "invalid_result"
    with pytest.raises(SignalError) as refusal:
        app.signal("zone", ZoneInfo).publish("private")
    assert "private" not in str(refusal.value)
