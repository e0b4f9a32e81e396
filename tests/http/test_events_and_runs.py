import codecs

import pytest

from tests.support import failing


def post(cloud, name="e", **request):
    return cloud.http("POST", f"/events/{name}", **request)


def test_an_event_is_accepted_replayed_or_refused(app, cloud):
    first = post(cloud, json={"a": 1}, headers={"Idempotency-Key": "k"})
    again = post(cloud, json={"a": 1}, headers={"IDEMPOTENCY-KEY": "k"})
    changed = post(cloud, json={"a": 2}, headers={"idempotency-key": "k"})

    assert [response.status_code for response in (first, again, changed)] == [202, 200, 409]
    assert again.json() == {**first.json(), "duplicate": True}
    assert app.events.get(first.json()["id"]).payload == {"a": 1}
    assert changed.headers["Content-Type"] == "application/problem+json"
    assert changed.json()["code"] == "idempotency_conflict"


def test_a_run_can_be_read(app, cloud, collect):
    run = collect.trigger("a")
    cloud.drain()
    body = cloud.http("GET", f"/runs/{run.id}").json()
    assert (body["id"], body["status"], body["input"]) == (run.id, "waiting", "a")
    assert body["waiting_on"][0]["match"] == {"invoice": "a"}
    assert cloud.http("GET", "/runs/unknown").status_code == 404


def test_a_caller_without_an_identity_is_refused_by_gateway_and_handler(app, cloud):
    assert post(cloud, signed=False).status_code == 403
    assert cloud.http("GET", "/runs/x", signed=False).status_code == 403
    event = {"rawPath": "/events/e", "headers": {}, "requestContext": {"stage": "$default", "http": {"method": "POST"}}}
    assert cloud.invoke("api", event)["statusCode"] == 401
    assert list(app.events.list("e")) == []


@pytest.mark.parametrize("body", [codecs.BOM_UTF8 + '{"é": 1}'.encode(), b'{\r\n"\\u00e9": 1\r\n}\r\n'])
def test_json_as_people_save_it_is_read_alike(app, cloud, body):
    assert app.events.get(post(cloud, body=body).json()["id"]).payload == {"é": 1}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("{", 400, "line 1"),
        ('{"a": NaN}', 400, "NaN"),
        ('{"a": 1, "a": 2}', 400, "twice"),
        (b'"\xe9"', 400, "not UTF-8"),
        ('{"é": 1}'.encode("utf-16"), 400, "not UTF-8"),
        ("{}".encode("utf-16-le"), 400, "in UTF-8"),
        ("[" * 100_000, 400, "nested"),
        ("[" * 100 + "]" * 100, 422, "nested"),
        ("1e999", 422, "infinity"),
        ('"\\ud800"', 422, "surrogate"),
        ('"' + "x" * 5_500_000 + '"', 413, "limit"),
    ],
    ids=range(11),
)
def test_a_bad_body_is_refused_with_its_cause(app, cloud, body, status, cause):
    response = post(cloud, body=body)
    assert response.status_code == response.json()["status"] == status
    assert cause in response.json()["detail"]
    assert list(app.events.list("e")) == []


def test_a_name_may_have_what_the_gateway_passes_on(app, cloud):
    assert post(cloud, "caf%C3%A9.%23%22").json()["name"] == 'café.#"'
    assert post(cloud, "a%3Fb").status_code == 400
    assert post(cloud, "crux.run.failed").json()["code"] == "invalid_name"


def test_an_outage_asks_the_caller_to_retry(cloud):
    with failing(cloud, "GetItem", lambda request, _: request.fail("ThrottlingException"), times=99):
        response = post(cloud)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")


@pytest.mark.parametrize(
    ("request_line", "cause"),
    [
        ("GET /runs?key=a", "'key' here. It takes: workflow, status, tag, before"),
        ("GET /runs?Status=failed", "'Status'"),
        ("GET /runs?workflow=a&workflow=b", "only once"),
        ("POST /events/e?idempotency_key=k", "It takes: none"),
        ("POST /workflows/w/runs?delai=1h", "It takes: delay"),
        ("PUT /machines/order/1?state=paid", "'state'"),
    ],
)
def test_a_query_parameter_is_never_ignored(app, cloud, order, request_line, cause):
    app.workflow("w")(lambda step, _: None)
    answer = cloud.http(*request_line.split())
    assert answer.status_code == 400
    assert cause in answer.json()["detail"]
    assert (list(app.events.list("e")), list(app.runs.list()), order.state("1")) == ([], [], None)


def test_a_machine_is_not_created_from_a_body_that_would_be_ignored(cloud, order):
    assert cloud.http("PUT", "/machines/order/1", json={"state": "paid"}).status_code == 400
    assert cloud.http("PUT", "/machines/order/1?X-Amz-Signature=0", json={}).status_code == 201
