"""The real template with handlers that each test supplies, so that the cloud is tested without the engine."""

import boto3
import pytest

from crux_cloud import App
from crux_cloud._project import ACCOUNT
from crux_cloud._release import stack_root

TEMPLATE = (stack_root() / "template.yaml").read_text()
HANDLER = """
import importlib, os

module, attribute = os.environ["CRUX_APP"].split(":")
app = getattr(importlib.import_module(module), attribute)
name = __name__.rpartition(".")[2]
app.environments[name] = dict(os.environ)

def handler(event, context):
    app.calls.append((name, event))
    return getattr(app, name, lambda event, context: None)(event, context)
"""


@pytest.fixture(scope="session")
def make_stack(tmp_path_factory):
    def make(edit=lambda text: text):
        root = tmp_path_factory.mktemp("stack")
        (root / "template.yaml").write_text(edit(TEMPLATE))
        (root / "handlers").mkdir()
        for name in ("api", "relay", "worker", "sweeper"):
            (root / "handlers" / f"{name}.py").write_text(HANDLER)
        return root

    return make


@pytest.fixture(scope="session")
def stack(make_stack):
    return make_stack()


@pytest.fixture
def fake(stack, monkeypatch):
    """An app whose attributes `api`, `relay`, `worker` and `sweeper`, if set, are the handlers."""
    monkeypatch.setattr("crux_cloud._release.stack_root", lambda: stack)
    app = App("fake", table="elsewhere")
    app.calls, app.environments = [], {}
    return app


@pytest.fixture
def cloud(fake, local_cloud):
    return local_cloud(fake)


@pytest.fixture
def db(cloud):
    return boto3.client("dynamodb")


@pytest.fixture
def table(cloud):
    return boto3.resource("dynamodb").Table(cloud.table_name)


@pytest.fixture
def queue_url():
    return f"https://sqs.us-east-1.amazonaws.com/{ACCOUNT}/crux-local-runqueue"
