"""Claiming a run, and calling its body: to go on with the run, to undo it, or only to check it."""

from .dry_replay import run_dry_replay
from .export_check import replay_export
from .worker import RunMessage, Worker

__all__ = ["RunMessage", "Worker", "replay_export", "run_dry_replay"]
