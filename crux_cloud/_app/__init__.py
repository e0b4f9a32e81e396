"""What users declare things on: `App`, with `app.runs` and `app.events`."""

from .app import App, runtime_of
from .events import Events
from .runs import Runs

__all__ = ["App", "Events", "Runs", "runtime_of"]
