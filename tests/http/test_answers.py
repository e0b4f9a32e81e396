"""Questions over HTTP, where the token is the only credential."""

import logging
from types import SimpleNamespace

import pytest
from botocore.exceptions import ReadTimeoutError
from botocore.httpsession import URLLib3Session
from pydantic import BaseModel

from crux_cloud import AnswerReceipt, App, Client, SignalError, StoreError
from tests.cli.dev_process import started
from tests.support import failing, items, writes


class Decision(BaseModel):
    approved: bool


@pytest.fixture
def ask(app, cloud):
    """Starts a run, and gives its id with the URL and the token of its question."""
    sent = []

    @app.workflow("approve")
    def approve(step, heartbeat):
        question = step.question("approve", returns=Decision)
        step.run("mail", sent.append, (question.url, question.token))
        return step.wait_for_answer("answer", question, timeout="2d", heartbeat=heartbeat).value.approved

    def ask(heartbeat=None):
        run = approve.trigger(heartbeat)
        cloud.drain()
        return run.id, *sent.pop()

    return ask


def post(cloud, url, body=None):
    return cloud.http("POST", url, json=body, signed=False)


@pytest.mark.parametrize("auth", ["IAM", "ApiKey"])
def test_an_answer_needs_no_identity_and_no_key(app, local_cloud, auth):
    cloud, sent = local_cloud(app, parameters={"Auth": auth}), []

    @app.workflow("w")
    async def body(step, _):
        question = await step.question("q", returns=int)
        await step.run("mail", sent.append, question.url)
        return (await step.wait_for_answer("a", question)).value

    run = body.trigger()
    cloud.drain()
    assert sent[0].startswith(cloud.outputs["ApiUrl"] + "/answers/")
    assert [post(cloud, f"{sent[0]}/heartbeat").status_code, post(cloud, sent[0], 7).status_code] == [200, 202]
    cloud.drain()
    assert app.runs.get(run.id).output == 7


def test_each_outcome_has_its_status_and_nothing_shows_the_token(app, cloud, ask, caplog, capsys, monkeypatch):
    monkeypatch.setenv("POWERTOOLS_DEV", "true")
    caplog.set_level(logging.DEBUG, "crux_cloud")
    (run_id, url, token), (cancelled, late_url, late_token) = ask(), ask()
    app.runs.cancel(cancelled)
    with failing(cloud, "GetItem", lambda request, _: request.fail("AccessDeniedException")):
        unavailable = post(cloud, url, {"approved": True})
    responses = [
        unavailable,
        post(cloud, url, {"approved": "perhaps"}),
        cloud.http("POST", url, body="{", signed=False),
        post(cloud, f"{url}?approved=true"),
        first := post(cloud, url, {"approved": True}),
        again := post(cloud, url, {"approved": True}),
        post(cloud, url, {"approved": False}),
        post(cloud, f"{url}/error", {"error": "No."}),
        *(post(cloud, f"{url}0{rest}", {"error": "No."}) for rest in ("", "/error", "/heartbeat")),
        *(post(cloud, late_url + rest, {"error": "No."}) for rest in ("", "/error", "/heartbeat")),
    ]
    cloud.drain()

    assert [each.status_code for each in responses] == [503, 422, 400, 400, 202, 200, 409, 409, *[404] * 3, *[410] * 3]
    assert (first.json()["duplicate"], again.json()) == (False, {"at": first.json()["at"], "duplicate": True})
    assert app.runs.get(run_id).output is True
    logged = "".join([*capsys.readouterr(), *(str(vars(record)) for record in caplog.records)])
    assert "A request failed" in logged
    shown = logged + "".join(f"{each.text}{each.headers}" for each in responses)
    assert [secret for secret in (token[-32:], late_token[-32:]) if secret in shown] == []


def test_a_get_changes_nothing(cloud, ask):
    url, before = ask()[1], items(cloud)
    for method in ("GET", "HEAD"):
        for rest in ("", "/error", "/heartbeat"):
            assert cloud.http(method, url + rest, signed=False).status_code == 404
    assert items(cloud) == before


def test_an_error_fails_the_wait_and_a_malformed_one_is_no_answer(app, cloud, ask):
    run_id, url, _ = ask()
    with cloud.record() as requests:
        bodies = (None, "No.", {}, {"error": None}, {"error": 1}, {"error": "No.", "value": 1}, {"error": ""})
        assert [post(cloud, f"{url}/error", body).status_code for body in bodies] == [*[400] * 6, 422]
    assert not writes(requests)
    assert [post(cloud, f"{url}/error", {"error": "No disk."}).status_code for _ in range(2)] == [202, 200]
    cloud.drain()
    assert app.runs.get(run_id).error.cause_message == "No disk."


def test_heartbeats_keep_a_wait_alive(app, cloud, ask):
    run_id, _, token = ask("5m")
    for _ in range(3):
        cloud.advance("4m")
        cloud.client().heartbeat(token)
    assert app.runs.get(run_id).status == "waiting"
    cloud.advance("6m")
    assert app.runs.get(run_id).error.code == "heartbeat_timeout"


def test_a_large_answer_is_within_the_apis_role(app, cloud):
    tokens = []

    @app.workflow("w")
    def body(step, _):
        step.run("large", str, "y" * 100_000)
        question = step.question("q", returns=str)
        step.run("mail", tokens.append, question.token)
        return len(step.wait_for_answer("a", question).value)

    run = body.trigger()
    cloud.drain()
    cloud.client().answer(tokens[0], "x" * 100_000)
    cloud.drain()
    assert app.runs.get(run.id).output == 100_000


def test_code_that_cannot_check_an_answer_is_no_fault_of_the_callers(app, cloud, ask):
    url = ask()[1]
    cloud.deploy(App("test"), keep=False)
    assert post(cloud, url, {"approved": True}).status_code == 503
    cloud.deploy(app)
    assert post(cloud, url, {"approved": True}).status_code == 202


def test_the_client_gives_the_apps_receipts_and_errors(app, cloud, ask):
    client, token = cloud.client(), ask()[2]

    def refusal(answer, *arguments, **options):
        with pytest.raises(SignalError) as caught:
            answer(*arguments, **options)
        return str(caught.value), caught.value.code, caught.value.issues

    for arguments, options in [
        ((token, {"approved": "perhaps"}), {}),
        ((token, 1), {"error": "both"}),
        ((token,), {"error": ""}),
        *(((wrong,), {}) for wrong in (token[:-1], f"{token}/heartbeat", "", "..", None)),
    ]:
        assert refusal(client.answer, *arguments, **options) == refusal(app.answer, *arguments, **options)
    receipt = client.answer(f" {token}\n", Decision(approved=True))
    assert (receipt.duplicate, app.answer(token, {"approved": True})) == (False, AnswerReceipt(receipt.at, True))
    assert refusal(client.answer, token, error="No.") == refusal(app.answer, token, error="No.")


@pytest.mark.parametrize("api_key", [None, "key"])
def test_the_client_sends_no_credentials_and_its_errors_have_no_token(cloud, ask, monkeypatch, api_key):
    client, token, sent = Client(url=cloud.outputs["ApiUrl"], api_key=api_key), ask()[2], []

    def send(_session, request):
        sent.append(request.headers.get("Authorization"))
        answer = cloud.http(request.method, request.url, body=request.body, headers=request.headers, signed=False)
        return SimpleNamespace(status_code=answer.status_code, headers=answer.headers, content=answer.text.encode())

    def time_out(_session, request):
        raise ReadTimeoutError(endpoint_url=request.url)

    monkeypatch.setattr("crux_cloud._client.transport.boto3", None)  # There is nowhere to find credentials.
    monkeypatch.setattr(URLLib3Session, "send", send)
    client.heartbeat(token)
    assert (client.answer(token, error="No.").duplicate, sent) == (False, [None, None])

    monkeypatch.setattr(URLLib3Session, "send", time_out)
    with pytest.raises(StoreError) as caught:
        client.heartbeat(token)
    assert (token in str(caught.value), caught.value.__context__) == (False, None)


def test_crux_dev_gives_a_url_with_its_port_and_logs_no_token(tmp_path):
    (tmp_path / "shop.py").write_text("""
from crux_cloud import App

app = App("shop")

@app.workflow("approve")
def approve(step, _):
    question = step.question("approve", returns=bool)
    step.run("mail", str, question.url)
    return step.wait_for_answer("answer", question).value
""")
    with started(tmp_path, "shop:app") as dev:
        run_id = dev.trigger("approve")
        origin, _, token = dev.reaches(run_id, "waiting")["steps"][1]["result"].partition("/answers/")
        assert origin == f"http://127.0.0.1:{dev.port}"
        paths = (f"/answer/{token}", f"/answers/{token[1:]}", f"/answers/{token}/error", f"/answers/{token}")
        assert [dev.request("POST", path, True)[0] for path in paths] == [404, 404, 400, 202]
        assert dev.reaches(run_id, "completed")["output"] is True
        dev.says(r"POST /answers/\*\*\*/error 400")
        assert token[-32:] not in dev.output
