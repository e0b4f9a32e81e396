"""What a step takes over from its *precedent*: the same step as it was before a repair took it back.

The two are the same if they have one name, in branches of the same names. A step keeps its precedent's attempt key, so
that other services don't act twice, unless the work under that key has been undone. The key is then *void*.
"""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping

from crux_cloud._store import StepRecord
from crux_cloud._user_code import attempt_key

from .call_digests import CallDigests
from .positions import branch_of, is_in_a_task, own_position, step_number, undo_branch

Identity = tuple[str, str]
"""A step's branch, as users see it, and its name."""

_TASK = re.compile(r"task\[\d+\]\.?")


class Precedents:
    def __init__(
        self, first_run_id: str, by_identity: Mapping[Identity, StepRecord], void: Iterable[str], taken: Iterable[str]
    ) -> None:
        """`first_run_id` is of the run that first did this work. The run's own records have the keys in `taken`."""
        self._first_run_id = first_run_id
        self._by_identity = by_identity
        self._void = set(void)
        self._taken = set(taken)
        self._by_key = {key_of_attempts(record): record for record in by_identity.values()}
        self._in_tasks: dict[Identity, list[StepRecord]] = defaultdict(list)
        for identity, record in sorted(by_identity.items(), key=lambda entry: entry[1].position):
            if is_in_a_task(record.position):
                self._in_tasks[_in_any_task(identity)].append(record)
        self._given_out: dict[tuple[str, str], str] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._by_identity)

    def of(self, record: StepRecord) -> StepRecord | None:
        """Return the precedent whose key the step has kept."""
        return self._by_key.get(record.attempt_key or "")

    def note_undone(self, taken_back: StepRecord) -> None:
        self._void.add(key_of_attempts(taken_back))

    def key_for(self, identity: Identity, record: StepRecord, digests: CallDigests | None) -> str:
        """Return the attempt key of a new step. No two steps get the same."""
        with self._lock:
            key = self._given_out.get((record.position, record.name))
            if key is None:
                key = self._unless_void(self._key_to_keep(identity, record, digests))
                self._taken.add(key)
                self._given_out[record.position, record.name] = key
        return key

    def _key_to_keep(self, identity: Identity, record: StepRecord, digests: CallDigests | None) -> str:
        for precedent in self._candidates(identity, record, digests):
            key = key_of_attempts(precedent)
            if precedent.method == record.method and self._taken.isdisjoint([key, self._unless_void(key)]):
                return key
        # An attempt that was lost has left no record, and had this key.
        key = attempt_key(self._first_run_id, branch_of(record.position), record.name)
        is_another_steps = key in self._by_key or key in self._taken  # Changed code has put it in that one's place.
        return attempt_key(key, *identity, record.run, str(record.edition)) if is_another_steps else key

    def _candidates(self, identity: Identity, record: StepRecord, digests: CallDigests | None) -> list[StepRecord]:
        """List the steps that may be this one's precedent, the likeliest first.

        A task's number changes whenever one more is started before it, as when an agent calls one more tool. So among
        tasks the arguments count first. Failing those, tasks take their first steps in the order of their creation.
        """
        exact = [self._by_identity[identity]] if identity in self._by_identity else []
        if not is_in_a_task(record.position):
            return exact
        namesakes = self._in_tasks[_in_any_task(identity)]
        likeliest_first = namesakes if step_number(record.position) == 1 else exact + namesakes
        arguments = digests.text.partition(";")[0] + ";" if digests and digests.arguments else None
        with_same_arguments = [
            each for each in likeliest_first if arguments and (each.given or "").startswith(arguments)
        ]
        return with_same_arguments + likeliest_first

    def _unless_void(self, key: str) -> str:
        while key in self._void:
            key = attempt_key(key, "anew")
        return key


def _in_any_task(identity: Identity) -> Identity:
    branch, name = identity
    return _TASK.sub("", branch), name


def key_of_attempts(record: StepRecord) -> str:
    return record.attempt_key or attempt_key(record.run, branch_of(own_position(record.position)), record.name)


def key_of_undo(record: StepRecord, name: str) -> str:
    """Return the attempt key of a step's undo. It follows from the step's own, in whichever edition it is undone."""
    if record.attempt_key:
        return attempt_key(record.attempt_key, "undo")
    return attempt_key(record.run, undo_branch(own_position(record.position)), name)
