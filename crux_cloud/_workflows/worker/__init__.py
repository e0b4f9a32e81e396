"""Claiming a run, and calling its body: to go on with the run, to undo it, or only to check it."""

from .export_check import replay_export
from .replaying import survey_run
from .worker import Hint, Worker

__all__ = ["Hint", "Worker", "replay_export", "survey_run"]
