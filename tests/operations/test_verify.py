"""`crux verify`, against a local stack."""

import json
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from crux_cloud.cli._main import crux
from crux_cloud.testing._live import LiveCloud
from tests.support import as_deployed, items


def verified(cloud, *options, **deployment):
    cloud.invoke("sweeper", {})
    through_its_gateway = patch("crux_cloud.operations._verify.Client", lambda url, **key: cloud.client(**key))
    with as_deployed(cloud, **deployment), through_its_gateway:
        result = CliRunner().invoke(crux, ["verify", "--stack", "shop", "--json", *options])
    return result.exit_code, {check.pop("name"): check for check in json.loads(result.stdout)["checks"]}


def test_every_hop_is_timed_the_app_sees_none_of_it_and_nothing_is_left(app):
    heard = []
    app.subscriber("all", on="**")(heard.append)
    app.workflow("all", on="**")(lambda step, event: heard.append(event))
    with LiveCloud(app) as cloud, cloud.running():
        code, checks = verified(cloud)
        cloud.drain()
        left = {item["kind"]["S"] for item in items(cloud) if "crux.verify" in str(item)}

    assert (code, [name for name, check in checks.items() if not check["ok"]]) == (0, [])
    timed = {name for name, check in checks.items() if check["millis"] is not None}
    assert timed >= {"https", "relay", "wait", "large value", "timer", "child", "limit", "subscriber", "ingest"}
    assert (heard, left - {"name", "manifest"}) == ([], set())


@pytest.mark.parametrize(("state", "remedy"), [("Disabled", "is Disabled. Enable it"), ("Enabled", "the relay's log")])
def test_a_relay_that_does_nothing_and_a_small_quota_are_named_with_their_remedies(app, state, remedy):
    with LiveCloud(app, parameters={"Auth": "ApiKey"}) as cloud:
        mappings = {cloud.outputs["RelayFunctionName"]: [{"State": state}]}
        code, checks = verified(cloud, "--timeout", "0.3", quota=10, mappings=mappings)
        assert items(cloud, "run") == items(cloud, "event") == items(cloud, "api-key") == []

    assert (code, [name for name, check in checks.items() if not check["ok"]]) == (5, ["quota", "relay"])
    assert remedy in checks["relay"]["detail"]
