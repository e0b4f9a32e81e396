"""What an app declares, as JSON. The sweeper stores it, for tools that don't have the app's code."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from crux_cloud.app import App

STACK_VERSION = "2"
"""The `StackVersion` output of the template that this library needs."""


def library_version() -> str:
    return version("crux-cloud")


def manifest_of(app: App) -> dict[str, Any]:
    signals = {name: signal._source.schema for name, signal in app._bus.signals.items() if signal.durable}
    return {
        "app": app.name,
        "library": library_version(),
        "workflows": list(app._engine.workflows),
        "signals": {name: schema.json_schema() if schema else {} for name, schema in signals.items()},
        "machines": {
            name: {"initial": each.initial, "transitions": each.transitions} for name, each in app._machines.items()
        },
    }
