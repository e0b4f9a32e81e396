import json

import pytest
from click.testing import CliRunner

from crux_cloud.cli.commands.stack._keys import command
from tests.support import as_deployed, items


@pytest.fixture
def cloud(app, local_cloud):
    cloud = local_cloud(app, parameters={"Auth": "ApiKey"})
    with as_deployed(cloud):
        yield cloud


def keys(*arguments):
    result = CliRunner().invoke(command, arguments, env={"CRUX_STACK": "shop"}, catch_exceptions=False)
    return result.stdout.strip()


def status(cloud, route, key, **request):
    return cloud.http(*route.split(), headers={"Authorization": f"Bearer {key}"}, **request).status_code


def test_every_route_refuses_a_caller_with_neither_key_nor_identity(cloud):
    real = keys("create", "--name", "real", "--allow", "**")
    for route in cloud._template.of_type("ApiGatewayV2::Route"):
        method, path = route.properties["RouteKey"].split()
        if not path.startswith(("/webhooks", "/answers", "/follow")):
            assert cloud.http(method, path).status_code == 401
            assert status(cloud, f"{method} {path}", real[:-1] + ("0" if real[-1] != "0" else "1")) == 401


def test_a_key_is_shown_once_and_can_be_revoked(cloud):
    key = keys("create", "--name", "billing", "--allow", "**")
    listed = keys("list")

    assert key[-64:] not in listed + json.dumps(items(cloud))
    assert cloud.http("POST", "/events/e", headers={"X-Api-Key": key}).status_code == 202
    keys("revoke", listed.splitlines()[1].split()[0])
    assert (status(cloud, "POST /events/e", key), keys("list")) == (401, "")


def test_a_key_only_emits_its_names_unless_granted_more(app, cloud, order, collect):
    plain = keys("create", "--name", "plain", "--allow", "user.*", "--allow", "collect", "--allow", "order")
    grants = ["--grant", "runs", "--grant", "trigger", "--grant", "machines"]
    granted = keys("create", "--name", "more", "--allow", "collect", "--allow", "order", *grants)
    narrow = keys("create", "--name", "narrow", "--allow", "other", *grants)
    run = collect.trigger("a")

    assert [status(cloud, f"POST /events/{name}", plain) for name in ("user.created", "admin.created")] == [202, 403]
    cloudevent = {"specversion": "1.0", "id": "1", "source": "s", "type": "admin.created"}
    assert status(cloud, "POST /events", plain, json=[{"name": "admin.created"}, cloudevent]) == 207
    assert list(app.events.list("admin.created")) == []
    for route in (
        "POST /workflows/collect/runs",
        f"GET /runs/{run.id}",
        "PUT /machines/order/1",
        f"POST /runs/{run.id}/cancel",
    ):
        assert [status(cloud, route, key) // 100 for key in (plain, narrow, granted)] == [4, 4, 2]
    assert cloud.http("GET", "/runs", headers={"X-Api-Key": narrow}).json()["runs"] == []


def test_a_key_that_only_starts_runs_cannot_read_one_by_repeating_its_start(app, cloud):
    app.workflow("w")(lambda step, _: step.progress("private") or step.run("s", str, "private")).trigger(
        idempotency_key="k"
    )
    cloud.drain()
    key = keys("create", "--name", "starter", "--allow", "w", "--grant", "trigger")
    response = cloud.http("POST", "/workflows/w/runs", headers={"X-Api-Key": key, "Idempotency-Key": "k"})
    assert (response.status_code, response.json()["status"], "private" in response.text) == (200, "completed", False)
    assert "progress" in response.json()["omitted"]


def test_the_command_makes_and_lists_read_only_and_confined_keys(cloud, collect):
    key = keys("create", "--name", "viewer", "--allow", "**", "--read-only", "--tag", "tenant=acme", "--tag", "user=7")
    own, other = (collect.trigger("a", tags={"tenant": "acme", "user": user}) for user in (7, 8))

    assert keys("list").split()[-4:] == ["read", "**", "tenant=acme,user=7", "viewer"]
    assert json.loads(keys("list", "--json"))["keys"][0]["tags"] == {"tenant": "acme", "user": "7"}
    routes = [f"GET /runs/{own.id}", f"GET /runs/{other.id}", f"POST /runs/{own.id}/cancel"]
    assert [status(cloud, route, key) for route in routes] == [200, 404, 403]
