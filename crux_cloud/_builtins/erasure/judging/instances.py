"""Judging whose a state machine instance's data is."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from crux_cloud._builtins.erasure.data import Person, Strings
from crux_cloud._builtins.erasure.worklist import Reason, Worklist
from crux_cloud._store import ERASED_JSON, EventRecord, Judgement, Lead, MachineRecord


def judge_instance(
    person: Person, worklist: Worklist, record: MachineRecord, leads: Sequence[Lead]
) -> Judgement | None:
    if record.data is None or record.data == ERASED_JSON:
        return None
    source = worklist.judgement(record.data_from)
    data = json.loads(record.data)
    is_shown = any(lead.reason == Reason.SHOWN and lead.source == record.data_from for lead in leads)
    if is_shown or person.judge_instance_data(data) or has_data_from(person, source, data):
        return Judgement(worklist.job, record.full_id, MachineRecord.kind, data_from=record.data_from)
    return None


def has_data_from(person: Person, source: Judgement | None, data: Any) -> bool:
    """Return whether an instance's data has any of the person's, given the judgement of what set the data.

    The data is a copy of the transition that set it, or else came of whatever created the instance.
    """
    if source is None:
        return False
    is_a_copy = source.subject == EventRecord.kind and not source.is_unreadable
    if is_a_copy or not source.is_shared:
        return True
    return person.judge(data, Strings.read(source.strings)) is not None
