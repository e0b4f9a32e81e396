import pytest
from cloudevents.core.bindings import http as binding
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from openapi_spec_validator import validate
from pydantic import BaseModel

from crux_cloud.lambdas.api._handler import ROUTES
from tests.support import failing


def payloads(app, name):
    return [event.payload for event in app.events.list(name)][::-1]


def test_a_list_gets_a_result_for_each_event(app, cloud):
    entries = [{"name": "e", "payload": 1, "idempotency_key": "k"}, {"name": "e", "payload": 2}]
    assert cloud.http("POST", "/events", json=entries).status_code == 202

    response = cloud.http(
        "POST", "/events", json=[entries[0], {"name": ""}, {"name": "e", "paylod": 3}, 7, {"name": "e"}]
    )

    assert (response.status_code, [result["status"] for result in response.json()]) == (207, [200, 400, 400, 400, 202])
    assert payloads(app, "e") == [1, 2, None]
    assert cloud.http("POST", "/events", json=[entries[1]] * 101).status_code == 413


def test_after_an_outage_the_rest_of_a_list_waits_to_keep_its_order(app, cloud):
    with failing(cloud, "TransactWriteItems", lambda request, _: request.fail("AccessDeniedException", "arn:role")):
        response = cloud.http("POST", "/events", json=[{"name": "e"}] * 2)
    assert ([result["status"] for result in response.json()], payloads(app, "e")) == ([503, 503], [])
    assert "arn:" not in response.text


def cloudevent(id, data, **attributes):
    return CloudEvent({"type": "com.acme.café", "source": "/shop", "id": id, "specversion": "1.0", **attributes}, data)


@pytest.mark.parametrize("encode", [binding.to_structured, binding.to_binary])
@pytest.mark.parametrize(
    ("data", "content_type", "payload"),
    [
        ({"a": 1}, "application/json", {"a": 1}),
        ("plain", "text/plain", "plain"),
        (b'{"a": 1}', "application/json", {"a": 1}),
    ],
)
def test_cloudevents_from_the_official_sdk(app, cloud, encode, data, content_type, payload):
    def send(event):
        message = encode(event, JSONFormat())
        return cloud.http("POST", "/events", body=message.body, headers=message.headers).status_code

    assert send(cloudevent("1", data, datacontenttype=content_type)) == 202
    assert send(cloudevent("1", {"changed": True})) == 200
    assert payloads(app, "com.acme.café") == [payload]


def test_a_cloudevent_id_that_is_not_text_is_refused(cloud):
    headers = {"ce-specversion": "1.0", "ce-type": "e", "ce-source": "s", "ce-id": "%FF"}
    assert cloud.http("POST", "/events", headers=headers).status_code == 400


def test_a_batch_of_cloudevents_is_no_success_unless_all_are_stored(app, cloud):
    def send(*events):
        body = b"[" + b",".join(JSONFormat().write(event) for event in events) + b"]"
        return cloud.http("POST", "/events", body=body, headers={"Content-Type": "application/cloudevents-batch+json"})

    assert send(cloudevent("1", {"n": 1}), cloudevent("2", {"n": 2})).status_code == 202
    refused = send(cloudevent("3", b"\xff", datacontenttype="image/png"), cloudevent("4", {"n": 4}))
    assert (refused.status_code, [result["status"] for result in refused.json()["results"]]) == (415, [415, 202])
    assert payloads(app, "com.acme.café") == [{"n": 1}, {"n": 2}, {"n": 4}]


def test_runs_are_started_listed_cancelled_and_retried(app, cloud):
    app.workflow("w")(lambda step, n: 1 / n and step.sleep("nap", "1d"))

    def start(n, key):
        return cloud.http("POST", "/workflows/w/runs?delay=1s", json=n, headers={"Idempotency-Key": key})

    good, again, bad = start(1, "a"), start(1, "a"), start(0, "b")
    assert (good.status_code, again.status_code, again.json()["id"]) == (202, 200, good.json()["id"])
    cloud.advance(1)

    assert [run["id"] for run in cloud.http("GET", "/runs?status=failed").json()["runs"]] == [bad.json()["id"]]
    assert cloud.http("POST", good.headers["Location"] + "/retry").status_code == 409
    assert cloud.http("POST", good.headers["Location"] + "/cancel").json()["status"] == "cancelled"
    assert cloud.http("POST", bad.headers["Location"] + "/retry").json()["status"] == "queued"
    for path in ("/workflows/nope/runs", "/workflows/crux.fan-out/runs", "/runs/nope/cancel"):
        assert cloud.http("POST", path).status_code == 404


def test_a_run_too_large_for_one_answer_says_what_is_left_out(app, cloud):
    run = app.workflow("w")(
        lambda step, _: [step.run(name, str, "x" * 4_000_000) for name in "ab"] and {(1, 2): b"\xff"}
    )
    run_id = run.trigger().id
    cloud.drain()
    body = cloud.http("GET", f"/runs/{run_id}").json()
    assert (body["omitted"], body["steps"], body["output"]) == (["steps"], [], {"[1, 2]": "_w=="})


def test_machines_are_created_read_and_moved(cloud, order):
    def send(**headers):
        return cloud.http("POST", "/machines/order/a%20b/events", json={"event": "PAY"}, headers=headers)

    assert [cloud.http("GET", "/machines/order/a%20b").status_code, send().status_code] == [404, 404]
    assert [cloud.http("PUT", "/machines/order/a%20b").status_code for _ in range(2)] == [201, 200]
    assert send(**{"Idempotency-Key": "k"}).json() == send(**{"Idempotency-Key": "k"}).json()
    assert (send().status_code, send().json()["state"], order.state("a b")) == (409, "paid", "paid")
    assert cloud.http("GET", "/machines/order/a%20b").json()["state"] == "paid"
    assert cloud.http("POST", "/machines/order/a%20b/events", json="PAY").status_code == 400


def test_openapi_is_valid_and_has_every_route_and_schema(app, cloud):
    class Order(BaseModel):
        total: int

    app.signal("order.placed", Order)
    description = cloud.http("GET", "/openapi.json").json()

    validate(description)
    described = {f"{method.upper()} {path}" for path, methods in description["paths"].items() for method in methods}
    routed = {route.properties["RouteKey"] for route in cloud._template.of_type("ApiGatewayV2::Route")}
    assert described - {"POST /events/order.placed"} == routed == set(ROUTES)
    assert description["components"]["schemas"]["Order"]["required"] == ["total"]
    assert {"continued_as", "progress"} <= description["components"]["schemas"]["Run"]["properties"].keys()
    assert description["paths"]["/answers/{token}"]["post"]["security"] == []


def test_a_run_is_read_without_its_steps_and_shows_its_progress_and_successor(app, cloud):
    @app.workflow("w")
    def body(step, n):
        step.progress({"page": n})
        step.sleep("nap", "1h")
        return step.continue_as_new(n + 1)

    run = body.trigger(1)
    cloud.drain()
    with cloud.record() as requests:
        brief = cloud.http("GET", f"/runs/{run.id}?steps=false").json()
    assert "Query" not in [request.operation for request in requests]
    assert (brief["steps"], brief["omitted"], brief["progress"]) == ([], ["steps", "waiting_on"], {"page": 1})
    assert cloud.http("GET", f"/runs/{run.id}?steps=true").json()["waiting_on"][0]["step"] == "nap"
    assert cloud.http("GET", f"/runs/{run.id}?steps=no").status_code == 400

    cloud.advance("1h")
    successor = cloud.http("GET", f"/runs/{run.id}").json()["continued_as"]
    assert cloud.client().runs.get(successor).progress == {"page": 2}
    assert cloud.client().runs.get(run.id, steps=False) == app.runs.get(run.id, steps=False)
