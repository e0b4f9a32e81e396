"""What users declare things on: `App`, with `app.runs` and `app.events`."""

from .app import App, runtime_of
from .runs import Runs

__all__ = ["App", "Runs", "runtime_of"]
