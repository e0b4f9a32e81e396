"""The command line, with the local cloud answering as a deployed stack."""

import json

import pytest
from click.testing import CliRunner

from crux_cloud.cli._main import crux as main
from tests.support import as_deployed


@pytest.fixture
def crux(cloud):
    def run(*arguments, exits=0, input=None):
        cloud.invoke("sweeper", {})  # It publishes the names that the app declares.
        result = CliRunner().invoke(main, [*arguments, "--stack", "shop"], input=input, catch_exceptions=False)
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    with as_deployed(cloud):
        yield run


@pytest.fixture
def sleeps(cloud, monkeypatch):
    """The stack works while a command waits for it. A test may put exceptions here, for the next waits to raise."""
    interruptions = []

    def sleep(_seconds):
        if interruptions and (interruption := interruptions.pop(0)):
            raise interruption
        cloud.advance("1s")

    monkeypatch.setattr("crux_cloud.cli.operating._jobs.time.sleep", sleep)
    return interruptions
