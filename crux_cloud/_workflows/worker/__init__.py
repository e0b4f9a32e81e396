"""Claiming a run, and calling its body: to go on with the run, to undo or repair it, or only to check it."""

from .dry_replay import run_dry_replay
from .export_check import replay_export
from .fit_check import check_fit, misfit_finder
from .messages import Invocation, PinnedWork, RunMessage, write_answer
from .worker import Worker

__all__ = [
    "Invocation",
    "PinnedWork",
    "RunMessage",
    "Worker",
    "check_fit",
    "misfit_finder",
    "replay_export",
    "run_dry_replay",
    "write_answer",
]
