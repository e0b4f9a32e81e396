"""Keep the whole suite away from real accounts and from the network."""

import gc
import os
import sys
from contextlib import ExitStack
from pathlib import Path

import boto3
import pytest

from crux_cloud import App
from crux_cloud.operations import Operator, deployed
from crux_cloud.testing import LocalCloud
from crux_cloud.testing._environment import dummy_account
from tests.permissions import missing
from tests.support import as_deployed, items

LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1"}


def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in LOOPBACK:
        raise RuntimeError(f"Tests may use only loopback, not {host}")


# On import rather than in a fixture, since a test module may make a client while it is being collected.
sys.addaudithook(refuse_other_hosts)
for name, value in dummy_account().items():
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def pytest_collection_finish():
    """The collector would otherwise go through every module's objects again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def app():
    return App("test")


@pytest.fixture
def cloud(app, local_cloud):
    return local_cloud(app)


@pytest.fixture
def collect(app):
    """A workflow that waits a day for its invoice to be paid, and returns the payment."""

    @app.workflow("collect")
    def collect(step, invoice):
        paid = step.wait_for_event("paid", "invoice.paid", match={"invoice": invoice}, timeout="24h")
        return paid and paid.payload

    return collect


@pytest.fixture
def tickets(cloud):
    """Gives the number of tickets that hold a slot, and of those that wait."""

    def count():
        kinds = [item["sk"]["S"][0] for item in items(cloud, "ticket")]
        return kinds.count("h"), kinds.count("w")

    return count


class Rows:
    """A table of the user's own."""

    def __init__(self):
        self.client = boto3.client("dynamodb")
        self.create("rows")

    def create(self, table):
        self.client.create_table(
            TableName=table,
            KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )

    def insert(self, id):
        return {
            "Put": {"TableName": "rows", "Item": {"id": {"S": id}}, "ConditionExpression": "attribute_not_exists(id)"}
        }

    def ids(self, table="rows"):
        return sorted(item["id"]["S"] for item in self.client.scan(TableName=table)["Items"])


@pytest.fixture
def rows(cloud):
    return Rows()


@pytest.fixture(autouse=True)
def _roles_allow_every_request(monkeypatch):
    """In every test, each request of a real handler is held against that function's role."""
    enter, leave, recordings = LocalCloud.__enter__, LocalCloud.__exit__, {}

    def recorded_enter(cloud):
        enter(cloud)
        recordings[cloud] = recording = ExitStack()
        recording.requests = recording.enter_context(cloud.record())
        return cloud

    def checked_leave(cloud, *error):
        with recordings.pop(cloud) as recording:
            leave(cloud, *error)
        if cloud._template.handlers["worker"][0].parent == Path(__file__).parents[1] / "handlers":
            assert missing(cloud, recording.requests) == set()

    monkeypatch.setattr(LocalCloud, "__enter__", recorded_enter)
    monkeypatch.setattr(LocalCloud, "__exit__", checked_leave)


@pytest.fixture
def operator(cloud):
    with as_deployed(cloud):
        yield Operator(deployed("shop"))
