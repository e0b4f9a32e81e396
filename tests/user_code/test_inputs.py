"""An input keeps its types, and an event's payload has the type that its function asks for."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from typing import Annotated, TypedDict
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from crux_cloud import ConfigError, Event, SignalError
from crux_cloud.testing import replay
from tests.support import items


class Order(BaseModel):
    id: str = Field(alias="orderId")
    total: Decimal


class Colour(Enum):
    RED = "red"


class Loose(TypedDict):
    id: str


@dataclass
class Point:
    x: int


ORDER = Order(orderId="a", total=Decimal("1.10"))
KEPT = [
    {"price": Decimal("19.90")},
    [datetime(2030, 1, 1, tzinfo=UTC), date(2030, 1, 1), timedelta(1), UUID(int=1), b"\xff"],
    (1, frozenset({2}), {3: "three"}),
    {"$": "Decimal", "v": "1"},
    {"$": Decimal(1)},
    "exact:1",
    [Decimal("0.1")] * 10_000,
]
CONVERTED = [
    (defaultdict(list, a=[Decimal("1.10")]), {"a": [Decimal("1.10")]}),
    ([Colour.RED, ORDER, Decimal("2.50")], ["red", {"id": "a", "total": "1.10"}, Decimal("2.50")]),
]


@pytest.mark.parametrize(("given", "expected"), [*zip(KEPT, KEPT, strict=True), *CONVERTED])
def test_an_input_keeps_its_types(app, cloud, given, expected):
    child = app.workflow("child")(lambda step, got: step.sleep("replay", "1m") or repr(got))
    parent = app.workflow("parent")(lambda step, got: step.invoke("child", child, got))
    run = parent.trigger(given, idempotency_key="k")
    assert parent.trigger(given, idempotency_key="k").id == run.id
    cloud.advance("1m")
    assert app.runs.wait(run.id) == repr(run.input) == repr(app.runs.get(run.id).input) == repr(expected)
    assert replay(app, app.runs.export(run.id)) == "completed"


def test_only_an_input_that_needs_it_has_the_newer_format(app, cloud):
    flow = app.workflow("w")(lambda step, got: None)
    for given in ({"a": [1.5]}, "x" * 1000, Decimal("1.5")):
        flow.trigger(given)
    cloud.drain()
    assert [item["kind"]["S"] for item in items(cloud) if item["v"] != {"N": "1"}] == ["input"]


def test_a_key_compares_inputs_by_value(app, cloud):
    flow = app.workflow("w")(lambda step, got: None)
    for key, first, same, other in (
        ("json", {"n": Decimal("1.50")}, {"n": 1.5}, {"n": 2}),
        ("python", {1: {8, 0}, 2: b""}, {2: b"", 1: {0, 8}}, {1: {0}, 2: b""}),
    ):
        assert flow.trigger(first, idempotency_key=key).id == flow.trigger(same, idempotency_key=key).id
        with pytest.raises(SignalError, match="different data"):
            flow.trigger(other, idempotency_key=key)
    with pytest.raises(SignalError, match=r"a\.0: a value of type Point"):
        flow.trigger({"a": (Point(1),)})


def test_every_consumer_gets_the_payload_type_that_it_declares(app, cloud):
    got = []

    @app.source("outside")
    def source(event: Event[Order]):
        got.append(event.payload)
        return {"name": "order.placed"}

    @app.on("order.*")
    def callback(event: Event[Order]):
        got.append(event.payload)

    @app.subscriber("s", on="order.**")
    async def subscriber(event: Annotated[Event[Order], "note"]):
        got.append(event.payload)

    @app.workflow("child")
    def child(step, event: Event[Order]):
        got.append(event.payload)

    @app.workflow("w", on="order.placed", key=lambda event: event.payload.id)
    def body(step, event: Event[Order] | None):
        step.invoke("child", child, event)
        got.append(event.payload)

    cloud.invoke("ingest", {"name": "outside", "payload": {"orderId": "a", "total": "1.10"}})
    cloud.drain()
    assert got == [ORDER] * 5


def test_a_payload_that_does_not_fit_fails_the_run_and_names_the_field(app, cloud):
    class Local(BaseModel):
        id: str

    @app.workflow("w", on="e")
    def body(step, event: Event[Local]):
        return event.payload.id

    fits, lacks = (app.emit("e", payload).run_ids[0] for payload in ({"id": "a"}, {}))
    cloud.drain()
    assert app.runs.wait(fits) == "a"
    assert "doesn't fit the annotation of workflow 'w', and is refused: id: " in app.runs.get(lacks).error.message


def test_an_annotation_that_only_describes_json_changes_nothing(app, cloud):
    got = []

    def typed_dict(event: Event[Loose]):
        got.append(event.payload)

    def for_type_checkers(event: Unimported):  # noqa: F821
        got.append(event.payload)

    def plain(event: Event[dict[str, Any]]):  # noqa: F821
        got.append(event.payload)

    for fn in (typed_dict, for_type_checkers, plain):
        app.subscriber(fn.__name__, on="e")(fn)
    app.emit("e", {"extra": 1})
    cloud.drain()
    assert got == [{"extra": 1}] * 3


def test_a_function_that_expects_the_payload_itself_is_refused(app):
    def subscriber(order: Order): ...

    def body(step, point: Point | None): ...

    with pytest.raises(ConfigError, match=r"Write Event\[Order\]"):
        app.subscriber("s", on="e")(subscriber)
    with pytest.raises(ConfigError, match=r"Write Event\[Point\]"):
        app.workflow("w", on="e")(body)


OrderEvent = Event[Order]


def test_an_alias_and_an_options_own_annotation_count_and_a_typed_source_drops_no_field(app, cloud):
    @app.source("outside")
    def rename(event: OrderEvent):
        return replace(event, name=f"order.{event.payload.id}")

    def key(event: OrderEvent):
        return event.payload.id

    app.workflow("w", on="order.a", key=key)(lambda step, event: event.payload)
    payload = {"orderId": "a", "total": "1.10", "more": True}
    (run_id,) = cloud.invoke("ingest", {"name": "outside", "payload": payload})["run_ids"]
    cloud.drain()
    assert app.runs.wait(run_id) == payload
