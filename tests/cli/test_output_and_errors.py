"""What all commands share: safe output, and errors that are explained."""

import pytest
from botocore.exceptions import NoCredentialsError
from click.testing import CliRunner

from crux_cloud.cli._main import crux as main
from tests.cli.stored_events import payloads
from tests.support import failing


def test_a_narrow_terminal_gets_whole_ids_and_nothing_to_obey(app, cloud, crux, monkeypatch):
    def fail(step, _):
        raise ValueError("[bold]:smile: \x1b[2J\x9b")

    run = app.workflow("w")(fail).trigger()
    event = app.emit("e", "[/x]\x9b\u202e")
    cloud.drain()
    monkeypatch.setenv("FORCE_COLOR", "1")
    for columns in ("20", "110"):
        monkeypatch.setenv("COLUMNS", columns)
        assert run.id in crux("runs", "list")
        listed = crux("events", "list", "e")
        assert event.id in listed
        assert r"[/x]\x9b\u202e" in listed
    assert r"[bold]:smile: \x1b[2J\x9b" in crux("runs", "show", run.id)


@pytest.mark.parametrize(
    ("arguments", "input", "exits", "told"),
    [
        (["emit", "e"], "", 2, "give null"),
        (["emit", "e", "--lines", "-"], "\n", 1, "is empty"),
        (["emit", "e", "{id: 7}"], "", 1, "not valid JSON"),
        (["emit", "e", "1", "--key", "\udce9"], "", 2, "not UTF-8"),
        (["emit", "e", "--lines", "-"], "[\n1\n]", 1, "indented JSON"),
        (["emit", "e", "1", "--port", "1"], "", 2, "not both"),
        (["events", "tail", "--since", "soon"], "", 2, "--since"),
        (["runs", "show", "order-7"], "", 3, "No run has"),
    ],
)
def test_a_mistake_is_explained(app, crux, arguments, input, exits, told):
    assert told in crux(*arguments, input=input, exits=exits)
    assert payloads(app) == []


def test_missing_credentials_are_an_outage(cloud):
    with failing(cloud, "DescribeStacks", lambda *_: NoCredentialsError()):
        result = CliRunner().invoke(main, ["runs", "list", "--stack", "shop"], catch_exceptions=False)
    assert (result.exit_code, "Unable to locate credentials" in result.stderr) == (4, True)
