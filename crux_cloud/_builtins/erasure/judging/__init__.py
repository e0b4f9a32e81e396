"""Judging whose a run, an event or an instance's data is, by the table in docs/stored-events.md."""

from .judge import Judge
from .judgements import is_owned, merge_judgements

__all__ = ["Judge", "is_owned", "merge_judgements"]
