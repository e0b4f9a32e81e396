"""The doctor, when AWS won't answer some of its requests."""

import json

import pytest
from click.testing import CliRunner

from crux_cloud.cli._main import crux
from tests.support import as_deployed

READING = {"DescribeStacks", "GetItem", "BatchGetItem", "Query", "GetObject"}
OF_RUNS = {"format", "sweeper", "overdue", "stalled", "pinned"}
CHECKS = {"template", "functions", "concurrency", "build", "dead letters", *OF_RUNS}


@pytest.fixture
def doctor(cloud, collect):
    collect.trigger("7")
    cloud.advance("1m")
    cloud.invoke("sweeper", {})

    def doctor(fails, *options, code="AccessDeniedException"):
        def answer(request, send):
            return request.fail(code) if fails(request) else send()

        with cloud.intercept(answer), as_deployed(cloud):
            return CliRunner().invoke(crux, ["doctor", "--stack", "shop", *options], catch_exceptions=False)

    return doctor


def outcomes(result):
    return {check["name"]: check["ok"] for check in json.loads(result.stdout)["checks"]}


def test_with_only_the_read_permissions_it_checks_the_rest_and_names_what_it_needs(doctor):
    result = doctor(lambda request: request.operation not in READING, "--json")
    assert outcomes(result) == dict.fromkeys(CHECKS, True) | dict.fromkeys(["build", "concurrency", "dead letters"])
    assert result.exit_code == 0
    shown = doctor(lambda request: request.operation not in READING).output
    assert "dead letters  unsure  Not checked. It needs sqs:GetQueueAttributes" in shown
    assert "concurrency   unsure  Not checked. It needs lambda:GetAccountSettings" in shown


@pytest.mark.parametrize(
    ("operation", "code", "unchecked", "exit_code"),
    [
        ("ListObjectsV2", "AccessDenied", {"dead letters"}, 0),
        ("ListEventSourceMappings", "AccessDeniedException", {"concurrency"}, 0),
        ("GetQueueAttributes", "RequestThrottled", {"dead letters"}, 4),
        ("GetAccountSettings", "TooManyRequestsException", {"concurrency"}, 4),
        ("GetItem", "AccessDeniedException", {"functions", "shapes"}, 4),
        ("Query", "AccessDeniedException", {*OF_RUNS, "shapes"}, 4),
    ],
)
def test_a_request_that_fails_costs_only_its_own_checks(app, cloud, doctor, operation, code, unchecked, exit_code):
    app.emit("e")
    cloud.drain()
    result = doctor(lambda request: request.operation == operation, "--json", code=code)
    assert outcomes(result) == dict.fromkeys(CHECKS, True) | dict.fromkeys(unchecked)
    assert result.exit_code == exit_code


def test_trouble_is_reported_even_if_other_checks_cannot_be_made(cloud, collect, doctor):
    collect.trigger("8")
    cloud.skip("1h")
    result = doctor(lambda request: request.operation not in READING, "--json")
    assert (outcomes(result)["overdue"], result.exit_code) == (False, 5)
