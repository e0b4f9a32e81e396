"""`Client`, with its requests carried to the local cloud's gateway."""

import json
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import urlsplit
from uuid import UUID

import pytest
from botocore.exceptions import ReadTimeoutError
from botocore.httpsession import URLLib3Session
from pydantic import BaseModel

from crux_cloud import Client, ConfigError, CruxError, RunError, SignalError, TransitionError
from crux_cloud._util.clock import current_clock
from tests.support import as_deployed


@pytest.fixture
def wire(cloud):
    wire = SimpleNamespace(requests=[], answers_to_lose=0)

    def send(_session, request):
        wire.requests.append(request)
        url = urlsplit(request.url)
        signed = "/us-east-1/execute-api/aws4_request" in request.headers.get("Authorization", "")
        answer = cloud.http(
            request.method, f"{url.path}?{url.query}", body=request.body, headers=request.headers, signed=signed
        )
        if wire.answers_to_lose:
            wire.answers_to_lose -= 1
            raise ReadTimeoutError(endpoint_url=request.url)
        return SimpleNamespace(status_code=answer.status_code, headers=answer.headers, content=answer.text.encode())

    with as_deployed(cloud), pytest.MonkeyPatch.context() as patch:
        patch.setattr(URLLib3Session, "send", send)
        yield wire


@pytest.fixture
def client(wire):
    return Client(stack="shop")


def test_it_gives_the_apps_results(app, cloud, client, order):
    @app.workflow("w")
    def body(step, given):
        step.emit("announce", "started")
        return {1: (Decimal("1.10"), step.wait_for_event("w", "café.#1").payload, given)}

    run = client.trigger("w", {"a": 1}, delay="1m")
    assert run == app.runs.get(run.id)
    cloud.advance("1m")
    receipt = client.emit("café.#1", 7, idempotency_key="k")
    cloud.drain()

    assert (receipt.woken, receipt) == (1, app.emit("café.#1", 7, idempotency_key="k"))
    assert client.runs.wait(run.id) == {1: (Decimal("1.10"), 7, {"a": 1})}
    assert list(client.runs.list("w")) == [client.runs.get(run.id)] == [app.runs.get(run.id)]
    assert client.runs.get("unknown") is None
    assert (client.create("order", "a #b"), [client.send("order", "a #b", "PAY")]) == ("new", order.history("a #b"))


def test_it_raises_the_apps_errors(app, cloud, client, order):
    app.signal("typed", dict[str, int])
    failed = app.workflow("w")(lambda step, _: 1 / 0).trigger()
    order.create("1")
    cloud.drain()

    def raised(kind, call, *arguments):
        with pytest.raises(kind) as caught:
            call(*arguments)
        return (
            str(caught.value),
            caught.value.code,
            getattr(caught.value, "issues", None),
            getattr(caught.value, "allowed", None),
        )

    assert raised(SignalError, client.emit, "typed", {"a": "x"}) == raised(SignalError, app.emit, "typed", {"a": "x"})
    assert raised(TransitionError, client.send, "order", "1", "X") == raised(TransitionError, order.send, "1", "X")
    assert raised(RunError, client.runs.wait, failed.id) == raised(RunError, app.runs.wait, failed.id)
    assert (client.runs.retry(failed.id).status, client.runs.cancel(failed.id)) == ("queued", 1)


def test_its_retries_repeat_nothing(app, client, wire, order, collect):
    order.create("1")
    for call in (lambda: client.emit("e"), lambda: client.trigger("collect"), lambda: client.send("order", "1", "PAY")):
        wire.answers_to_lose = 2
        assert not getattr(call(), "duplicate", False)
    assert [len(list(each)) for each in (app.events.list("e"), app.runs.list(), order.history("1"))] == [1, 1, 1]

    wire.answers_to_lose = 99
    with pytest.raises(SignalError, match="may have been written"):
        client.emit("e")


def test_it_pages_through_runs(client, collect):
    ids = [collect.trigger(n).id for n in range(60)]
    assert [run.id for run in client.runs.list()] == [run.id for run in client.runs.list(status="queued")] == ids[::-1]


def test_a_key_goes_only_over_https_and_a_refusal_names_the_remedy(wire):
    with pytest.raises(ConfigError, match="https"):
        Client(url="http://example.com", api_key="key").emit("e")
    with pytest.raises(ConfigError, match="in a URL"):
        Client(stack="shop").create("order", "a?b")
    assert wire.requests == []
    with pytest.raises(CruxError, match="Auth parameter"):
        Client(url="https://example.com", api_key="key").emit("e")
    assert wire.requests[0].headers["Authorization"] == "Bearer key"


def test_an_input_keeps_its_types(app, cloud, client):
    app.workflow("w")(lambda step, given: given["price"] * 3)
    run = client.trigger("w", {"price": Decimal("19.90")})
    cloud.drain()
    assert repr(client.runs.wait(run.id)) == "Decimal('59.70')"
    headers = {"Content-Type": "application/vnd.crux+json"}
    for body in ('{"$": "Decimal", "v": "x"}', '{"$": "set", "v": [[]]}', '{"$": "Event", "v": 1}', '{"$": []}'):
        assert cloud.http("POST", "/workflows/w/runs", body=f"exact:{body}", headers=headers).status_code == 400


def answering(monkeypatch, status, document):
    headers = {"Content-Type": "application/problem+json"}
    answer = SimpleNamespace(status_code=status, headers=headers, content=json.dumps(document).encode())
    monkeypatch.setattr(URLLib3Session, "send", lambda *_: answer)


def test_fields_of_a_newer_stack_are_ignored(app, cloud, client, monkeypatch):
    run = app.workflow("w")(lambda step, _: step.emit("e", "e") and 1 / 0).trigger()
    cloud.drain()
    document = cloud.http("GET", f"/runs/{run.id}", headers={"Accept": "application/vnd.crux+json"}).json()
    for record in (
        document,
        document["v"]["error"],
        document["v"]["steps"][0],
        document["v"]["steps"][0]["v"]["result"],
    ):
        record["v"]["novel"] = {"$": "Novel", "v": {}}
    answering(monkeypatch, 200, document)
    assert client.runs.get(run.id) == app.runs.get(run.id)

    problem = {
        "status": 422,
        "detail": "No.",
        "code": "novel",
        "run_id": "r",
        "issues": [{"path": "a", "reason": "b", "novel": 1}],
    }
    for error, kind in (("SignalError", SignalError), ("NovelError", CruxError)):
        answering(monkeypatch, 422, problem | {"error": error})
        with pytest.raises(kind, match="No."):
            client.emit("e")


def test_it_keeps_trying_for_15_seconds(cloud, client, monkeypatch):
    monkeypatch.setattr(current_clock(), "pause", cloud.skip)
    answering(monkeypatch, 429, {})
    began = cloud.now
    with pytest.raises(SignalError, match="Nothing was written"):
        client.emit("e")
    assert round((cloud.now - began).total_seconds()) == 15


def test_a_schema_that_wants_text_gets_the_json_form(app, cloud, client):
    class Given(BaseModel):
        user: str

    @app.workflow("w")
    def body(step, given: Given):
        return given.user

    assert client.trigger("w", {"user": UUID(int=1)}).input == {"user": str(UUID(int=1))}
