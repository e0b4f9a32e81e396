"""Each case takes `(app, cloud)`, goes up to a limit and far past it, and raises if either goes wrong."""

import itertools
import json
import resource
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial, reduce
from typing import Any
from unittest.mock import patch

import pytest
from pydantic import BaseModel, Field

from crux_cloud import CruxError
from tests.conftest import Rows

MAX_BYTES = 5 * 1024 * 1024
HUGE = 50_000_000
CASES = {}


def case(fn):
    CASES[fn.__name__] = fn
    return fn


@contextmanager
def refused(*codes):
    with pytest.raises(CruxError) as caught:
        yield
    assert caught.value.code in codes, (caught.value.code, str(caught.value)[:500])
    assert len(str(caught.value)) < 3000
    assert not isinstance(caught.value.__cause__, MemoryError)


def finished(app, cloud, body, counter=itertools.count()):  # noqa: B008
    run = app.workflow(f"w{next(counter)}")(body).trigger()
    cloud.drain()
    return app.runs.get(run.id)


def failure(app, cloud, body):
    run = finished(app, cloud, body)
    assert run.status == "failed"
    assert "MemoryError" not in run.error.message
    return run.error


class Box(BaseModel):
    day: date | None = None
    content: Any = None


@dataclass
class Pair:
    left: Any
    right: Any


def nested(depth, wrap=lambda inner: [inner], leaf=0):
    return reduce(lambda inner, _: wrap(inner), range(depth), leaf)


def containing_itself():
    value = {}
    value["a"] = value["b"] = value
    return value


HOSTILE = {
    "containing_itself": containing_itself,
    "deep": lambda: nested(100_000),
    "shared_lists": lambda: nested(50, lambda inner: [inner, inner]),
    "shared_tuples": lambda: nested(50, lambda inner: (inner, inner)),
    "shared_dicts": lambda: nested(50, lambda inner: {"a": inner, "b": inner}),
    "shared_models": lambda: nested(25, lambda inner: Box(content=[inner] * 4)),
    "shared_dataclasses": lambda: nested(50, lambda inner: Pair(inner, inner)),
    "shared_text": lambda: ["x" * 1_000_000] * 100_000,
    "shared_keys": lambda: [{"k" * 1_000_000: 0}] * 100_000,
    "shared_integers": lambda: [10**4299] * 1_000_000,
    "shared_decimals": lambda: [Decimal("1" * 4000)] * 1_000_000,
    "huge_text": lambda: "x" * HUGE,
    "huge_integer": lambda: 1 << HUGE,
}


def every_door_refuses(make, app, cloud):
    value = make()
    plain, typed = app.signal("plain"), app.signal("typed", Box)
    local = app.signal("local", Box, durable=False)

    def typed_input(step, given: Box):
        return None

    def typed_result() -> Box:
        return Box(content=value)

    for door in (
        lambda: app.emit("e", value),
        lambda: plain.publish(Box(content=value)),
        lambda: typed.publish({"content": value}),
        lambda: typed.publish({"day": date(2030, 1, 1), "content": value}),
        lambda: typed.publish(Box(content=value)),
        lambda: local.publish({"content": value}),
        lambda: app.workflow("plain")(lambda step, given: None).trigger(value),
        lambda: app.workflow("typed")(typed_input).trigger({"content": value}),
    ):
        with refused("too_large", "invalid_payload"):
            door()
    for signal in (plain, typed):
        with refused("invalid_match"):
            signal.when(content=value)
    with refused("invalid_name"):
        app.emit(value)
    with refused("invalid_key"):
        app.emit("e", idempotency_key=value)
    for body in (
        lambda step, _: step.run("plain", lambda: value),
        lambda step, _: step.run("typed", typed_result),
        lambda step, _: step.run("declared", lambda: {"content": value}, returns=Box),
        lambda step, _: step.emit("emit", "e", value),
        lambda step, _: value,
    ):
        assert "is refused" in (message := failure(app, cloud, body).message) or "the limit of" in message, message
    error = failure(app, cloud, lambda step, _: step.wait_for_event("w", typed, match={"content": value}))
    assert error.code == "invalid_match"
    assert not list(app.events.list("e"))


CASES.update({f"value_{name}": partial(every_door_refuses, make) for name, make in HOSTILE.items()})


@case
def size(app, cloud):
    most = "x" * (MAX_BYTES - 2)
    echo = app.workflow("echo")(lambda step, given: step.run("echo", lambda: given))
    assert app.events.get(app.emit("e", most).id).payload == most
    run = echo.trigger(most)
    cloud.drain()
    assert app.runs.get(run.id).output == most
    for door in (partial(app.emit, "e"), echo.trigger):
        for over in (most + "x", "é" * (MAX_BYTES // 2)):
            with refused("too_large"):
                door(over)
    error = failure(app, cloud, lambda step, _: step.run("over", lambda: most + "x"))
    assert error.code == "too_large"


@case
def sharing_that_fits_is_accepted(app, cloud):
    class Node(BaseModel):
        parent: Any = Field(None, exclude=True)
        children: list[Any] = []

    root = Node(parent="x" * HUGE)
    root.children.append(Node(parent=root))
    assert app.events.get(app.emit("e", root).id).payload == {"children": [{"children": []}]}
    shared = nested(16, lambda inner: [inner, inner])
    assert app.events.get(app.signal("typed", Box).publish(Box(content=shared)).id).payload["content"] == shared


@case
def nesting_and_digits(app, cloud):
    typed = app.signal("typed", Box)
    for most, over in ((nested(63), nested(64)), (10**4300 - 1, 10**4300)):
        assert app.events.get(app.emit("e", [most]).id).payload == [most]
        assert app.events.get(typed.publish({"content": most}).id).payload["content"] == most
        assert finished(app, cloud, lambda step, _, v=most: step.run("s", lambda: [v])).output == [most]
        with refused("invalid_payload"):
            app.emit("e", [over])
        with refused("invalid_payload"):
            typed.publish({"content": over})
        assert failure(app, cloud, lambda step, _, v=over: step.run("s", lambda: [v])).code == "invalid_result"
    with refused("invalid_payload"):
        app.emit("e", Decimal("1e999999999"))


@case
def names_and_keys(app, cloud):
    machine = app.machine("m", initial="a", states={"a": {}})
    app.emit("🙂" * 200, idempotency_key="🙂" * 1024)
    assert machine.create("🙂" * 200)
    assert finished(app, cloud, lambda step, _: step.run("🙂" * 200, int)).status == "completed"
    for over in ("n" * 201, "n." * HUGE):
        for door in (app.emit, app.signal, app.workflow, machine.create):
            with refused("invalid_name"):
                door(over)
        assert "the limit is 200" in failure(app, cloud, lambda step, _, name=over: step.run(name, int)).message
    for over in ("k" * 1025, "k" * HUGE):
        with refused("invalid_key"):
            app.emit("e", idempotency_key=over)


@case
def patterns(app, cloud):
    heard = []
    for pattern in ("**." * 66 + "b", "**.a." * 39 + "b", "**.*." * 39 + "b"):
        app.on(pattern, heard.append)
    app.emit("a." * 99 + "a")
    assert not heard
    app.emit("a." * 99 + "b")
    assert len(heard) == 3
    for over in ("**." * 67 + "b", "**." * HUGE + "b"):
        with refused("invalid_pattern"):
            app.on(over, print)


@case
def matches(app, cloud):
    signal = app.signal("s")
    for most in ({f"f{n}": n for n in range(32)}, {"f": "x" * 8170}):
        run = finished(app, cloud, lambda step, _, m=most: step.wait_for_event("w", signal.when(m)).payload)
        assert signal.publish(most).woken == 1
        cloud.drain()
        assert app.runs.get(run.id).output == most
    for over in ({f"f{n}": n for n in range(33)}, {"f": "x" * 8192}, {f"f{n}": n for n in range(100_000)}):
        with refused("invalid_match"):
            signal.when(over)


@case
def match_with_a_long_key_above_many_fields(app, cloud):
    with refused("invalid_match"):
        app.signal("s").when({"k" * 1_000_000: {f"f{n}": n for n in range(50_000)}})


@case
def sources(app, cloud):
    def waiting_on(count):
        return lambda step, _: step.wait_for_event("w", [f"e{n}" for n in range(count)])

    assert finished(app, cloud, waiting_on(20)).status == "waiting"
    for count in (21, 100_000):
        assert "20 sources at most" in failure(app, cloud, waiting_on(count)).message


@case
def shapes(app, cloud):
    def matching(field):
        return lambda step, _: step.wait_for_event("w", "e", match={field: 1})

    assert {finished(app, cloud, matching(f"f{n}")).status for n in range(16)} == {"waiting"}
    assert failure(app, cloud, matching("another")).code == "too_many_shapes"
    assert app.emit("e", {f"f{n}": 1 for n in range(16)}).woken == 16


@case
def steps(app, cloud):
    def taking(numbers):
        return lambda step, _: [step.now(f"s{n}") for n in numbers] and None

    # Scaled down: the real 10,000 take most of a minute on moto.
    with patch("crux_cloud._workflows.replay.fit.MAX_STEPS", 100):
        assert finished(app, cloud, taking(range(100))).status == "completed"
        for numbers in (range(101), itertools.count()):
            assert failure(app, cloud, taking(numbers)).code == "too_many_steps"


@case
def branches(app, cloud):
    def of(bodies):
        return lambda step, _: step.all("all", bodies)

    def down(depth, step):
        return step.all("all", [partial(down, depth - 1)])[0] if depth else "bottom"

    assert finished(app, cloud, of([lambda step: 1] * 1000)).output == [1] * 1000
    assert finished(app, cloud, lambda step, _: down(16, step)).output == "bottom"
    for body in (of([lambda step: 1] * 1001), of(itertools.repeat(lambda step: 1))):
        assert "more than 1,000 branches" in failure(app, cloud, body).message
    for body in (lambda step, _: down(17, step), lambda step, _: down(-1, step)):
        assert "inside 16 groups" in failure(app, cloud, body).message


@case
def triggers_and_writes(app, cloud):
    rows = Rows()
    app.emit("written", writes=[rows.insert(str(n)) for n in range(98)])
    for count in (99, 20_000):
        with refused("too_many_writes"):
            app.emit("written", writes=[rows.insert(f"over-{n}") for n in range(count)])
    assert len(rows.ids()) == 98
    for n in range(98):
        app.workflow(f"on{n}", on="e")(lambda step, event: None)
    assert app.emit("e").triggered == 98
    with refused("too_many_writes"):
        app.emit("e", idempotency_key="one item more")


@case
def causal_depth(app, cloud):
    app.workflow("loop", on="again")(lambda step, event: step.emit("again", "again") and None)
    app.emit("again")
    cloud.drain()
    (run,) = app.runs.list(status="failed")
    assert "more than 100 causes" in run.error.message


@case
def http_bodies(app, cloud):
    app.signal("typed", Box)
    app.workflow("w")(lambda step, given: None)

    def status(path, body):
        return cloud.http("POST", path, body=body, headers={"content-type": "application/json"}).status_code

    for path in ("/events/plain", "/events/typed", "/workflows/w/runs"):
        assert status(path, json.dumps({"content": nested(63)})) == 202
        assert status(path, json.dumps({"content": "x" * (MAX_BYTES - 100)})) == 202
        assert status(path, json.dumps({"content": "x" * MAX_BYTES})) == 413
        for content in (
            json.dumps(nested(64)),
            "[" * 900 + "]" * 900,
            "[" * 2_000_000 + "]" * 2_000_000,
            '{"a":' * 500_000 + "0" + "}" * 500_000,
            "9" * 5_000_000,
            "1e999999999",
        ):
            assert status(path, f'{{"content":{content}}}') in (400, 422)


@case
def http_body_with_very_many_faults(app, cloud):
    app.signal("typed", list[str])
    answer = cloud.http("POST", "/events/typed", body="[" + "0," * 490_000 + "0]")
    assert answer.status_code == 422
    assert "MemoryError" not in json.dumps(answer.json())
    answer = cloud.http("POST", "/events/typed", body="[" + "0," * 2_000_000 + "0]")
    assert (answer.status_code, "500,000 values" in answer.text) == (413, True)


@case
def http_body_of_tiny_parts(app, cloud):
    app.signal("typed", list[Box])
    app.workflow("w")(lambda step, given: None)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def post(path, part, count=None):
        body = f"[{','.join([part] * (count or MAX_BYTES // (len(part) + 1) - 1))}]"
        return cloud.http("POST", path, body=body, headers={"Idempotency-Key": "k"})

    for path, part in (("/events/plain", "{}"), ("/events/typed", "{}"), ("/workflows/w/runs", "[[[[]]]]")):
        answer = post(path, part)
        assert (answer.status_code, "250,000 objects and arrays" in answer.text) == (413, True)
    assert [post("/events/plain", "{}", count).status_code for count in (250_000, 249_999)] == [413, 202]
    assert [post("/events/typed", "{}", count).status_code for count in (100_000, 99_999)] == [413, 202]
    # In KiB. A started function has about 60 of its 512 MB in use.
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 400_000


@case
def http_batch(app, cloud):
    for count, expected in ((100, 202), (101, 413), (200_000, 413)):
        assert cloud.http("POST", "/events", json=[{"name": "e"}] * count).status_code == expected
    assert len(list(app.events.list("e"))) == 100
