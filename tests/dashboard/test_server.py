"""What the dashboard's server answers and refuses."""

import re
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from crux_cloud import StoreError
from crux_cloud.cli.commands.stack import _dashboard
from crux_cloud.dashboard import Dashboard
from crux_cloud.operations import Operator, deployed
from tests.cli.dev_process import started
from tests.support import as_deployed

JSON = {"Content-Type": "application/json"}


@pytest.fixture
def client(cloud):
    with as_deployed(cloud):
        yield Client(Dashboard(deployed("shop")))


def test_wrong_arguments_are_the_callers_fault(client):
    for operation, body, status in [
        ("runs", "{}", 200),
        ("runs", "", 400),
        ("runs", "[]", 400),
        ("runs", "[" * 100_000, 400),
        ("runs", '{"colour": 1}', 400),
        ("runs", '{"limit": 0}', 400),
        ("runs", '{"limit": true}', 400),
        ("runs", '{"status": "lost"}', 400),
        ("run", "{}", 400),
        ("run", '{"id": 7}', 400),
        ("run", '{"id": "unknown"}', 404),
        ("find", r'{"text": "\ud800"}', 400),
        ("find", '{"text": ""}', 400),
        ("events", '{"pattern": "a..b"}', 400),
        ("emit", '{"name": "e", "payload": NaN}', 400),
        ("emit_many", '{"events": {}}', 400),
        ("skip", '{"duration": "1h"}', 400),
        ("_manifest", "{}", 404),
    ]:
        assert client.post(f"/api/{operation}", data=body, headers=JSON).status_code == status, (operation, body[:40])
    assert client.post("/api/runs", data="{}", content_type="text/plain").status_code == 415
    assert client.get("/api/runs").status_code == 400
    assert client.get("/../_server.py").status_code == 404


def test_an_operator_is_told_what_aws_said(client, monkeypatch):
    def refused(self):
        raise StoreError("AccessDenied: dynamodb:Query")

    monkeypatch.setattr(Operator, "overview", refused)
    answer = client.post("/api/overview", json={})
    assert (answer.status_code, answer.json["detail"]) == (503, "AccessDenied: dynamodb:Query")


def test_every_answer_is_locked_down(client):
    for answer in (client.get("/"), client.get("/main.js"), client.get("/none"), client.post("/api/runs", json={})):
        policy = answer.headers["Content-Security-Policy"]
        assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy) == (True, True)
        assert (answer.headers["X-Content-Type-Options"], answer.headers["Cache-Control"]) == ("nosniff", "no-store")


def test_crux_dashboard_needs_its_token_host_and_origin(cloud, monkeypatch):
    printed, statuses = [], {}

    def use_it_then_interrupt():
        link = urlsplit(printed[-1])
        own = {"Authorization": f"Bearer {link.fragment.removeprefix('token=')}"}
        for case, headers in {
            "own": own,
            "no token": {},
            "wrong token": {"Authorization": "Bearer wröng"},
            "foreign host": own | {"Host": "shop.example"},
            "foreign origin": own | {"Origin": "https://shop.example"},
            "cross-site": own | {"Sec-Fetch-Site": "cross-site"},
        }.items():
            connection = HTTPConnection("127.0.0.1", link.port, timeout=60)
            connection.request("POST", f"{link.path}api/runs", "{}", JSON | headers)
            statuses[case] = connection.getresponse().status
            connection.close()
        raise KeyboardInterrupt

    monkeypatch.setattr(_dashboard.click, "echo", lambda text, **_: printed.append(text))
    monkeypatch.setattr(_dashboard, "_wait_for_interrupt", use_it_then_interrupt)
    with as_deployed(cloud):
        result = CliRunner().invoke(_dashboard.command, ["--stack", "shop", "--port", "0"], catch_exceptions=False)
    assert (result.exit_code, list(statuses.values())) == (0, [200, 401, 401, 403, 403, 403]), statuses


def test_crux_dev_prints_the_address_and_guards_it(tmp_path):
    (tmp_path / "shop.py").write_text("from crux_cloud import App\napp = App('shop')")
    with started(tmp_path, "shop:app") as dev:
        dev.says(re.escape(f"http://127.0.0.1:{dev.port}/_crux/"))
        assert dev.request("POST", "/_crux/api/overview", {}, headers=JSON)[1]["app"] == "shop"
        assert dev.request("POST", "/_crux/api/overview", {}, headers=JSON | {"Host": "shop.example"})[0] == 403


def test_a_token_makes_no_api_key(cloud):
    with as_deployed(cloud):
        target = deployed("shop")
        headers = JSON | {"Authorization": "Bearer t"}
        body = '{"name": "n", "patterns": ["**"]}'
        assert Client(Dashboard(target, "t")).post("/api/create_key", data=body, headers=headers).status_code == 403
        assert Operator(target).keys() == {"keys": []}
