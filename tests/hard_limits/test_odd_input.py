"""Text that isn't Unicode or isn't printable, and the most extreme times and numbers, wherever they come in."""

import json
import logging
from datetime import datetime

import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from crux_cloud import (
    Client,
    ConfigError,
    CruxError,
    NonRetryableError,
    RetryAfterError,
    SignalError,
    StepError,
    current_attempt,
)
from crux_cloud.cli._main import crux
from crux_cloud.lambdas._setup import structured_logs
from tests.support import as_deployed

CUT = "cut \ud83d"
CONTROLS = "a\0b\x1b[2J\uffff"
ENDS_OF_TIME = ["9999-12-31T23:59:59-05:00", "0001-01-01T00:00:00+05:00"]


class Form(BaseModel):
    text: str = ""
    at: datetime | None = None


@pytest.fixture
def ask(app, cloud):
    """Starts a run that holds the only slot of a limit, and gives its id and its question's token."""
    tokens = []

    @app.workflow("ask", limit=app.limit("one", concurrency=1))
    def asking(step, catches):
        question = step.question("q", returns=Form)
        step.run("mail", tokens.append, question.token)
        try:
            return step.wait_for_answer("a", question).value.at
        except StepError as error:
            if catches:
                return error.cause_message
            raise

    def ask(*, catches=False):
        run = asking.trigger(catches)
        cloud.drain()
        return run.id, tokens.pop()

    return ask


@pytest.fixture
def machine(app):
    machine = app.machine("m", initial="a", states={"a": {"on": {"GO": "a"}}}, data=Form)
    app.signal("form", Form)

    @app.workflow("typed")
    def typed(step, form: Form) -> Form:
        return form

    return machine


@pytest.mark.parametrize(("text", "kept"), [(CUT, "cut \ufffd"), (CONTROLS, CONTROLS)], ids=ascii)
@pytest.mark.parametrize("way", ["http", "app", "client"])
def test_any_text_can_be_the_error_that_answers_a_question(app, cloud, ask, way, text, kept):
    run_id, token = ask()
    answer = {
        "http": lambda: cloud.http("POST", f"/answers/{token}/error", json={"error": text}, signed=False).json(),
        "app": lambda: vars(app.answer(token, error=text)),
        "client": lambda: vars(cloud.client().answer(token, error=text)),
    }[way]
    assert [answer()["duplicate"], answer()["duplicate"]] == [False, True]
    cloud.drain()
    assert cloud.client().runs.get(run_id).error.cause_message == kept
    assert ask()  # The slot is free.


def as_release_0_2(request, send):
    """It stored the text as it came."""

    def unmended(value):
        if isinstance(value, dict):
            return {key: unmended(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(unmended, value))
        return value.replace("\ufffd", "\ud83d").replace(r"\ufffd", r"\ud83d") if isinstance(value, str) else value

    request.params.update(unmended(request.params))
    return send()


@pytest.mark.parametrize("catches", [False, True])
def test_such_an_error_that_an_earlier_release_stored_crashes_no_worker(app, cloud, ask, catches):
    run_id, token = ask(catches=catches)
    with cloud.intercept(as_release_0_2):
        app.answer(token, error=CUT)
        cloud.drain()  # The step's record gets it too.
    run = cloud.client().runs.get(run_id)
    assert (run.output if catches else run.error.cause_message) == "cut \ufffd"
    assert run.steps[-1].error.cause_message == "cut \ufffd"


def test_nor_if_that_release_had_begun_to_stop_the_run(app, cloud):
    tokens = []

    def refund(_):
        raise RetryAfterError("1m") if current_attempt().number == 1 else NonRetryableError

    @app.workflow("w")
    def body(step, _):
        question = step.question("q")
        step.run("charge", tokens.append, question.token, undo=refund)
        step.wait_for_answer("a", question)

    run = body.trigger()
    cloud.drain()
    with cloud.intercept(as_release_0_2):
        app.answer(tokens[0], error=CUT)
        cloud.drain()
    cloud.advance("2m")
    assert cloud.client().runs.get(run.id).error.cause_message == "cut \ufffd"


def test_a_run_can_fail_with_such_text_as_its_code(app, cloud):
    @app.workflow("w")
    def body(step, _):
        raise CruxError("The provider refused.", code=CUT)

    run = body.trigger()
    cloud.drain()
    assert cloud.client().runs.get(run.id).error.code == "cut \ufffd"
    assert [event.payload["error"]["code"] for event in app.events.list("crux.run.failed")] == ["cut \ufffd"]


@pytest.mark.parametrize("text", [CUT, CONTROLS], ids=ascii)
def test_odd_text_is_stored_or_refused_on_every_route(cloud, machine, ask, text):
    machine.create("1")
    is_data = text == CONTROLS
    requests = [
        (is_data, "POST", "/events/e", {text: 1}),
        (is_data, "POST", "/events/form", {"text": text}),
        (is_data, "POST", "/workflows/typed/runs", {"text": text}),
        (is_data, "POST", f"/answers/{ask()[1]}", {"text": text}),
        (is_data, "PUT", "/machines/m/2", {"data": {"text": text}}),
        (is_data, "POST", "/machines/m/1/events", {"event": "GO", "data": {"text": text}}),
        (False, "POST", "/machines/m/1/events", {"event": text}),
        (False, "POST", "/machines/m/1/events", {"event": "GO", "expect": text}),
        (False, "POST", "/events", {"specversion": "1.0", "id": "1", "source": "s", "type": text}),
        (True, "POST", "/events", {"specversion": "1.0", "id": text, "source": text, "type": "e"}),
        (True, "POST", "/events", [{"name": "e", "idempotency_key": text}]),
    ]
    for is_taken, method, path, body in requests:
        headers = {"traceparent": text} | ({} if path == "/events" else {"idempotency-key": text})
        status = cloud.http(method, path, json=body, headers=headers).status_code
        assert status // 100 == (2 if is_taken else 4), (path, status)
        cloud.drain()


def test_progress_that_is_not_unicode_is_refused_as_a_result_is(app, cloud):
    run = app.workflow("w")(lambda step, _: step.progress({"file": CUT})).trigger()
    cloud.drain()
    error = app.runs.get(run.id).error
    assert (error.code, "The progress is refused" in error.message) == ("invalid_payload", True)


def test_tools_refuse_such_text_with_an_error_of_their_own(cloud, operator):
    with pytest.raises(SignalError, match="not UTF-8"):
        operator.emit("e", CUT)
    for filters in ({"workflow": CUT}, {"status": CUT}):
        with pytest.raises(ConfigError, match="cut"):
            list(cloud.client().runs.list(**filters))
    for url in (f"https://{CUT}", "https://[", "https://example.com:99999999999"):
        with pytest.raises(ConfigError, match="URL is malformed"):
            Client(url=url).emit("e")


def test_a_line_of_the_log_with_such_text_can_be_printed(cloud):
    record = logging.makeLogRecord({"msg": f"é {CUT}", "levelname": "WARNING"})
    line = structured_logs().registered_formatter.format(record)
    assert json.loads(line.encode())["message"] == "é cut \ufffd"


@pytest.mark.parametrize("at", ENDS_OF_TIME)
def test_a_time_that_utc_cannot_hold_is_kept_as_it_was_given(app, cloud, machine, ask, at):
    (run_id, token), form, time = ask(), {"at": at}, datetime.fromisoformat(at)
    responses = [
        cloud.http("POST", f"/answers/{token}", json=form),
        cloud.http("POST", "/events/form", json=form),
        cloud.http("POST", "/workflows/typed/runs", json=form),
        cloud.http("PUT", "/machines/m/1", json={"data": form}),
        cloud.http("POST", "/machines/m/1/events", json={"event": "GO", "data": form}),
    ]
    cloud.drain()
    assert [each.status_code for each in responses] == [202, 202, 202, 201, 200]
    assert app.runs.get(run_id).output == app.runs.get(responses[2].json()["id"]).output.at == time
    assert machine.get("1").data.at == time
    assert [event.payload["at"] for event in app.events.list("form", match={"at": time})] == [at]


@pytest.mark.parametrize(("at", "is_seen"), list(zip(ENDS_OF_TIME, [False, True], strict=True)))
def test_such_a_time_can_open_the_window_of_a_wait(app, cloud, at, is_seen):
    app.emit("e")
    since = datetime.fromisoformat(at)
    run = app.workflow("w")(lambda step, _: bool(step.wait_for_event("w", "e", since=since, timeout="1m"))).trigger()
    cloud.advance("5m")
    assert app.runs.get(run.id).output is is_seen


@pytest.mark.parametrize("number", ["1e999", "9" * 5000, '"NaN"', "-1e18"], ids=lambda text: text[:6])
def test_an_extreme_number_is_refused(cloud, machine, ask, number):
    for path in (f"/answers/{ask()[1]}", "/events/form", "/workflows/typed/runs"):
        assert cloud.http("POST", path, body=f'{{"at": {number}}}').status_code in (400, 422)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{listing} --limit {'9' * 30}" for listing in ("runs list", "events list", "events tail", "limits")),
        f"machines list m --limit {2**31}",
        *(f"verify --timeout {seconds}" for seconds in ("nan", "inf", "9" * 30, "0")),
    ],
)
def test_an_extreme_number_on_the_command_line_is_a_usage_error(cloud, command):
    with as_deployed(cloud):
        result = CliRunner().invoke(crux, [*command.split(), "--stack", "shop"], catch_exceptions=False)
    assert (result.exit_code, "Invalid value" in result.output) == (2, True)


@pytest.mark.parametrize("limit", [-1, 2**31, 10**30, "5"])
def test_a_history_refuses_a_limit_that_is_out_of_range(cloud, machine, limit):
    with pytest.raises(ConfigError, match="limit must be a whole number"):
        machine.history("1", limit=limit)
