"""The items in which jobs and retention keep track of their work."""

from .links import Links
from .retained import EVERY_NAME, EVERY_PAYLOAD, Retained
from .worklists import SEGMENT, Edge, JobRecord, Judgement, Lead, Note, WorklistClosedError, Worklists, leftovers_of

__all__ = [
    "EVERY_NAME",
    "EVERY_PAYLOAD",
    "SEGMENT",
    "Edge",
    "JobRecord",
    "Judgement",
    "Lead",
    "Links",
    "Note",
    "Retained",
    "WorklistClosedError",
    "Worklists",
    "leftovers_of",
]
