"""Reading a run, an event or an instance when only its id is known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crux_cloud._store import EventRecord, MachineRecord, Store

from .run_data import RunData

Subject = EventRecord | RunData | MachineRecord | None
"""None stands for a subject that retention has removed."""


def is_an_instances_id(id_: str) -> bool:
    return "/" in id_


def read_subjects(store: Store, ids: Iterable[str]) -> dict[str, Subject]:
    """Read the subjects, by id. An id doesn't say whether it is a run's or an event's, so runs are tried first."""
    subjects: dict[str, Subject] = dict.fromkeys(ids)
    instance_ids = [id_ for id_ in subjects if is_an_instances_id(id_)]
    other_ids = [id_ for id_ in subjects if not is_an_instances_id(id_)]
    subjects |= {id_: store.machines.get_by_full_id(id_) for id_ in instance_ids}
    subjects |= {run.id: RunData(store, run) for run in store.runs.get_many(other_ids)}
    event_ids = [id_ for id_ in other_ids if subjects[id_] is None]
    return subjects | {event.id: event for event in store.events.get_all(event_ids)}


def read_subject(store: Store, id_: str) -> Subject:
    return read_subjects(store, [id_])[id_]


def instance_in(event: EventRecord, payload: Any) -> str | None:
    """Return the full id of the instance whose transition the event announces, or None if it is no transition."""
    is_a_transition = isinstance(payload, dict) and event.name == f"{payload.get('machine')}.{payload.get('to')}"
    return f"{payload['machine']}/{payload.get('id')}" if is_a_transition else None
