"""Checking new code against runs that are in flight."""

from pathlib import Path
from typing import Any

from crux_cloud._app import App, runtime_of
from crux_cloud._codec import parse_json
from crux_cloud._types import RunStatus
from crux_cloud._workflows import replay_export


def replay(app: App, run: dict[str, Any] | str | Path) -> RunStatus:
    """Replay a run, from `app.runs.export(id)` or a JSON file of it, against `app`. No step runs, and no AWS.

    Raises `RunError` if this code would fail the run. Otherwise returns the status that it would reach.
    """
    export = run if isinstance(run, dict) else parse_json(Path(run).read_bytes(), str(run))
    return replay_export(runtime_of(app).workflows, export)
