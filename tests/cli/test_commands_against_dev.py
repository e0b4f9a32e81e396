"""The commands that operate a stack, against a real `crux dev`."""

import json
import signal
import socket
import subprocess
import sys

import pytest
from click.testing import CliRunner

from crux_cloud import Client, CruxError
from crux_cloud.cli._main import crux as main
from tests.cli.dev_process import started

WITHOUT_MOTO = "import sys; sys.modules.update(moto=None); from crux_cloud.cli import main; main()"
# A suite that a script starts in the background ignores Ctrl-C, and its child processes would inherit that.
AS_IN_A_TERMINAL = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
APP = """
from pathlib import Path

from crux_cloud import App

app = App("shop")

@app.workflow("ship", on="order.placed", retries=0)
def ship(step, event):
    step.run("stock", Path(event.payload).read_text)
    step.wait_for_event("paid", "order.paid", match={"order": "7"}, timeout="1d")
"""


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "shop.py").write_text(APP)
    with started(folder, "shop:app") as dev:
        yield dev


def crux(port, *arguments, exits=0):
    # A port that is typed wins over a stack in the environment.
    runner = CliRunner(env={"CRUX_STACK": "production"})
    result = runner.invoke(main, [*arguments, "--port", str(port)], catch_exceptions=False)
    assert result.exit_code == exits, result.output
    return result.output


def process(dev, *arguments):
    command = [sys.executable, "-c", AS_IN_A_TERMINAL + WITHOUT_MOTO, *arguments, "--port", str(dev.port)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_run_is_retried_diagnosed_and_completed(dev, tmp_path):
    stock = tmp_path / "stock"
    (run_id,) = json.loads(crux(dev.port, "emit", "order.placed", json.dumps(str(stock)), "--json"))["run_ids"]
    dev.reaches(run_id, "failed")
    assert "FileNotFoundError" in crux(dev.port, "runs", "show", run_id)
    stock.touch()
    crux(dev.port, "runs", "retry", "--workflow", "ship")
    dev.reaches(run_id, "waiting")
    crux(dev.port, "emit", "order.paid", '{"order": 7}')
    assert 'order is 7, not "7"' in crux(dev.port, "runs", "show", run_id)
    crux(dev.port, "emit", "order.paid", '{"order": "7"}')
    dev.reaches(run_id, "completed")
    crux(dev.port, "runs", "retry", run_id, exits=1)
    crux(dev.port, "events", "show", run_id[::-1], exits=3)


def test_tail_ends_quietly_on_ctrl_c_or_a_closed_pipe_and_never_loads_moto(dev):
    crux(dev.port, "emit", "tick", "1")
    tail = "events", "tail", "tick", "--since", "1h"
    with process(dev, *tail) as interrupted, process(dev, *tail) as unread:
        try:
            unread.stdout.close()
            assert any("Following" in line for line in interrupted.stderr)
            assert "tick" in interrupted.stdout.readline()
            interrupted.send_signal(signal.SIGINT)
            told = unread.stderr.read() + interrupted.stderr.read()
            assert (interrupted.wait(60), unread.wait(60)) == (130, 141)
        finally:
            interrupted.kill()
            unread.kill()
    assert [word for word in ("Traceback", "BrokenPipe") if word in told] == []


def test_a_dev_server_that_is_not_running_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        assert "Start `crux dev`" in crux(reserved.getsockname()[1], "runs", "list", exits=4)


def test_help_does_not_load_moto():
    result = subprocess.run([sys.executable, "-c", WITHOUT_MOTO, "--help"], capture_output=True, text=True, check=True)
    assert "dead-letters" in result.stdout


@pytest.mark.slow
def test_dev_checks_the_keys_that_it_has_made_and_takes_any_other_as_signed(dev):
    url = f"http://127.0.0.1:{dev.port}"
    options = ["--name", "acme", "--allow", "**", "--grant", "runs", "--tag", "tenant=acme"]
    acme = Client(url=url, api_key=crux(dev.port, "keys", "create", *options).split()[-1])
    of_a_stack = Client(url=url, api_key=f"crux_{'1' * 16}_{'2' * 64}")
    (own,), (other,) = (client.emit("order.placed", "missing").run_ids for client in (acme, of_a_stack))

    assert (of_a_stack.runs.get(own).tags, acme.runs.get(other)) == ({"tenant": "acme"}, None)
    (key,) = json.loads(crux(dev.port, "keys", "list", "--json"))["keys"]
    crux(dev.port, "keys", "revoke", key["id"])
    with pytest.raises(CruxError, match="unknown or revoked"):
        acme.runs.get(own)
