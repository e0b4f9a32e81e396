"""What a step takes over from its *precedent*: the same step as it was before a repair took it back.

The two are the same if they have one name, in branches of the same names. A step keeps its precedent's attempt key, so
that other services don't act twice, unless the precedent was undone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from crux_cloud._store import StepRecord
from crux_cloud._user_code import attempt_key

from .positions import branch_of, own_position, undo_branch

Identity = tuple[str, str]
"""A step's branch, as users see it, and its name."""


class Precedent(NamedTuple):
    record: StepRecord
    is_void: bool
    """Whether its effect has been undone, or counts as that, so that the step must take effect anew."""


class Precedents:
    def __init__(self, first_run_id: str, by_identity: Mapping[Identity, Precedent]) -> None:
        """`first_run_id` is of the run that first did this work. For a child that is started again, that is another."""
        self._first_run_id = first_run_id
        self._by_identity = by_identity
        self._keys_in_use = {key_of_attempts(each.record) for each in by_identity.values()}

    def __len__(self) -> int:
        return len(self._by_identity)

    def find(self, identity: Identity, method: str) -> Precedent | None:
        precedent = self._by_identity.get(identity)
        return precedent if precedent and precedent.record.method == method else None

    def key_for(self, identity: Identity, record: StepRecord) -> str:
        """Return the attempt key of a new step."""
        if precedent := self.find(identity, record.method):
            key = key_of_attempts(precedent.record)
            return attempt_key(key, "anew") if precedent.is_void else key
        # An attempt that was lost has left no record, and had this key.
        key = attempt_key(self._first_run_id, branch_of(record.position), record.name)
        is_another_steps = key in self._keys_in_use  # Changed code has put this group where another was.
        return attempt_key(key, *identity) if is_another_steps else key


def key_of_attempts(record: StepRecord) -> str:
    return record.attempt_key or attempt_key(record.run, branch_of(record.position), record.name)


def key_of_undo(record: StepRecord, name: str) -> str:
    """Return the attempt key of a step's undo. It follows from the step's own, in whichever edition it is undone."""
    if record.attempt_key:
        return attempt_key(record.attempt_key, "undo")
    return attempt_key(record.run, undo_branch(own_position(record.position)), name)
