"""What users declare things on: `App`, with `app.runs`, `app.events` and `app.schedules`."""

from .app import App, runtime_of
from .events import Events
from .runs import Runs
from .schedules import Schedules

__all__ = ["App", "Events", "Runs", "Schedules", "runtime_of"]
