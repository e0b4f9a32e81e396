"""Reading what runs, events and instances hold, and recognising a person in it."""

from .person import Person, Verdict
from .run_data import RunData
from .strings import Strings
from .subjects import Subject, instance_in, is_an_instances_id, read_subject, read_subjects

__all__ = [
    "Person",
    "RunData",
    "Strings",
    "Subject",
    "Verdict",
    "instance_in",
    "is_an_instances_id",
    "read_subject",
    "read_subjects",
]
