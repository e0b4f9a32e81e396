"""What a step takes over from its *precedent*: the same step as it was before a repair took it back.

A step keeps its precedent's attempt key, so that other services don't act twice, unless the work under that key has
been undone. The key is then *void*.

The two have one name, in branches of the same names. But the number of a task, or of a branch in a list, changes when a
fix adds or sorts items, or when an agent calls one more tool. So there the call counts first, and a branch whose step
has found its precedent in another is *paired* with that one. The number in a repeated name, such as `charge#2`, changes
likewise, so the call counts first there too. Before a step with a changed call takes a precedent, the worker looks
ahead, since a later step may make that precedent's call.
"""

from __future__ import annotations

import copy
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from crux_cloud._store import StepRecord
from crux_cloud._user_code import attempt_key

from .positions import branch_of, is_in_a_task, own_position, step_number, undo_branch

_BRANCH_NUMBER = re.compile(r"task\[\d+\]\.?|(?<=\[)\d+(?=\])")
_USE_NUMBER = re.compile(r"#\d+$")
_AS_ALTERED = re.compile(r"~[0-9a-f]*")
ACTING_METHODS = ("run", "invoke", "map", "emit", "send")
_STEPS_FOR_LOOKING_AHEAD = 50_000  # Each look is a whole replay, so one for every step would take quadratic time.

_Place = tuple[str, str]
_Call = tuple[str, ...]
_Likeness = tuple[str, ...]


class Identity(NamedTuple):
    branch: str
    """This is as users see it, such as `pages[3]`."""
    name: str


class Foreseen(NamedTuple):
    """A step that a look ahead has come to."""

    identity: Identity
    given: str | None
    precedent: StepRecord | None
    """The one whose call it will make."""


class _Step(NamedTuple):
    identity: Identity
    record: StepRecord
    given: str | None
    """This has the digests of its call."""

    def calls(self) -> list[_Call]:
        """List the digests of its call, with and then without what its function closes over."""
        arguments, closed_over, *_ = _AS_ALTERED.sub("", self.given or ";").split(";")
        calls: list[_Call] = [(arguments, closed_over)] if closed_over else []
        return [*calls, (arguments,)] if arguments else calls

    def among_branches(self, call: _Call = ()) -> _Likeness:
        """Return what it has in common with the steps of its name in branches that differ only by their numbers."""
        branch, name = self.identity
        return "branches", _BRANCH_NUMBER.sub("", branch), name, self.record.method, *call

    def in_a_loop(self, branch: str, call: _Call = ()) -> _Likeness:
        """Return what it has in common with the other uses of its name in that branch."""
        return "loop", branch, _USE_NUMBER.sub("", self.identity.name), self.record.method, *call

    def likenesses(self) -> Iterator[_Likeness]:
        branch = self.identity.branch
        for call in [*self.calls(), ()]:
            if _BRANCH_NUMBER.search(branch):
                yield self.among_branches(call)
            if self.record.method in ACTING_METHODS:
                yield self.in_a_loop(branch, call)


class Precedents:
    def __init__(
        self,
        first_run_id: str,
        by_identity: Mapping[Identity, StepRecord],
        void: Iterable[str],
        own: Mapping[Identity, StepRecord],
        examples: Mapping[tuple[str, str], StepRecord],
    ) -> None:
        """`first_run_id` is of the run that first did this work, and `own` has the records that the run has now."""
        self.examples = examples
        """A completed record for each method and unnumbered name."""
        self.wants_to_look_ahead = False
        self._first_run_id = first_run_id
        self._void = set(void)
        steps = [_Step(identity, record, record.given) for identity, record in by_identity.items()]
        self._by_identity = {step.identity: step for step in steps}
        self._by_key = {key_of_attempts(step.record): step for step in steps}
        self._names = {(step.identity.branch, step_number(step.record.position)): step.identity.name for step in steps}
        self._alike: dict[_Likeness, deque[_Step]] = defaultdict(deque)
        for step in sorted(steps, key=lambda step: step.record.position):
            for likeness in step.likenesses():
                self._alike[likeness].append(step)
        waits = sorted((step.record for step in steps if step.record.event), key=lambda wait: wait.started_at)
        self._last_received = {(branch_of(wait.position), wait.event_name): wait.started_at for wait in waits}
        self._taken: set[str] = set()
        self._old_branch_of: dict[str, str] = {}
        self._new_branch_of: dict[str, str] = {}
        for identity, record in own.items():
            self._take(identity, key_of_attempts(record), self._by_key.get(key_of_attempts(record)))
        self._proposed: dict[_Place, _Step] = {}
        self._has_new_proposals = False
        self._given_out: dict[_Place, str] = {}
        self._steps_left_for_looking = _STEPS_FOR_LOOKING_AHEAD
        self._foreseen: set[tuple[Identity, str | None]] = set()
        """The steps and calls that the last look ahead has taken into account."""
        self._have_waited: set[_Place] = set()
        """These steps don't wait for another look, since a call that varies between replays would do so for ever."""
        self._expected: dict[Identity, str] = {}
        """For each step to come, the key of the precedent whose call it is expected to make."""
        self._reserved: set[str] = set()
        """The values of `_expected`."""
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._by_identity)

    def of(self, record: StepRecord) -> StepRecord | None:
        """Return the precedent whose key the step has kept."""
        precedent = self._by_key.get(record.attempt_key or "")
        return precedent.record if precedent else None

    def had_an_event_after(self, wait: StepRecord, names: Iterable[str]) -> bool:
        """Return whether a later wait of this precedent's branch had received an event of one of these names."""
        return any(self._last_received.get((branch_of(wait.position), name), 0) > wait.started_at for name in names)

    def note_undone(self, taken_back: StepRecord) -> None:
        self._void.add(key_of_attempts(taken_back))

    def propose(self, identity: Identity, record: StepRecord, given: str | None) -> str:
        """Note a new step, and return the key that it would get. A step that is noted later may have a better claim."""
        step = _Step(identity, record, given)
        with self._lock:
            if key := self._given_out.get(_place_of(record)):
                return key
            self._proposed[_place_of(record)] = step
            self._has_new_proposals = True
            return self._key_for(step, self._with_same_call(step) or self._in_same_place(step))

    def ask_to_look_ahead(self, record: StepRecord) -> bool:
        """Return whether a proposed step must wait for a look ahead. They all wait once one does, to begin together."""
        with self._lock:
            step = self._proposed.get(_place_of(record))
            if step and self._steps_left_for_looking > 0 and self._is_in_doubt(step):
                self.wants_to_look_ahead = True
            return self.wants_to_look_ahead

    def _is_in_doubt(self, step: _Step) -> bool:
        was_looked_at = _place_of(step.record) in self._have_waited or (step.identity, step.given) in self._foreseen
        if was_looked_at or self._with_same_call(step):
            return False
        precedent = self._in_same_place(step)
        return bool(precedent.calls() if precedent else self._reserved)

    def result_in_place_of(self, identity: Identity, method: str) -> StepRecord | None:
        """Return the precedent that had this very name, if it has completed."""
        record = self._by_identity[identity].record if identity in self._by_identity else None
        return record if record and (record.method, record.status) == (method, "completed") else None

    def copy(self) -> Precedents:
        """Return a copy for a look ahead, whose claims leave the precedents free here."""
        other = copy.copy(self)
        other._stop_sharing_claims()  # noqa: SLF001
        return other

    def _stop_sharing_claims(self) -> None:
        self._alike = {likeness: steps.copy() for likeness, steps in self._alike.items()}
        self._taken = self._taken.copy()
        self._old_branch_of = self._old_branch_of.copy()
        self._new_branch_of = self._new_branch_of.copy()

    def claim(self, identity: Identity, record: StepRecord, given: str | None) -> StepRecord | None:
        """Take the precedent that has the same call, if there is one."""
        with self._lock:
            precedent = self._with_same_call(_Step(identity, record, given))
            if precedent is None:
                return None
            self._take(identity, key_of_attempts(precedent.record), precedent)
            return precedent.record

    def expect(self, foreseen: Sequence[Foreseen], steps_replayed: int) -> None:
        """Take in what a look ahead has found. What an earlier one found stays, unless this one contradicts it."""
        self.wants_to_look_ahead = False
        self._steps_left_for_looking -= steps_replayed
        self._foreseen = {(step.identity, step.given) for step in foreseen}
        self._have_waited.update(self._proposed)
        found = {step.identity: key_of_attempts(step.precedent) for step in foreseen if step.precedent}
        to_come, claimed = {step.identity for step in foreseen}, set(found.values())
        kept = {identity: key for identity, key in self._expected.items() if identity in to_come and key not in claimed}
        self._expected = kept | found
        self._reserved = set(self._expected.values())

    def settle(self, record: StepRecord) -> str:
        """Return the attempt key of a step that has been proposed, and is about to act. No two steps get the same."""
        place = _place_of(record)
        with self._lock:
            for step in list(self._proposed.values()) if self._has_new_proposals else ():
                if precedent := self._with_same_call(step):
                    self._give_out(step, precedent)
            self._has_new_proposals = False
            while place in self._proposed:  # They take their turns in the order of their coming, as threads might not.
                step = next(iter(self._proposed.values()))
                self._give_out(step, self._in_same_place(step))
            return self._given_out[place]

    def key_for_sending(self, identity: Identity, secrets: Iterable[str]) -> str:
        """Return the key of a step that is given questions which were asked anew. Its precedent sent other tokens."""
        return self._unless_void(attempt_key(*identity, *sorted(secrets)))

    def _give_out(self, step: _Step, precedent: _Step | None) -> None:
        place = _place_of(step.record)
        del self._proposed[place]
        self._reserved.discard(self._expected.pop(step.identity, ""))
        self._given_out[place] = self._key_for(step, precedent)
        self._take(step.identity, self._given_out[place], precedent)

    def _take(self, identity: Identity, key: str, precedent: _Step | None) -> None:
        self._taken.add(key)
        if precedent:
            self._old_branch_of[identity.branch] = precedent.identity.branch
            self._new_branch_of[precedent.identity.branch] = identity.branch

    def _with_same_call(self, step: _Step) -> _Step | None:
        in_own_branch = self._in_own_branch(step)
        for call in step.calls():
            if in_own_branch and call in in_own_branch.calls():
                return in_own_branch
            for likeness in (step.among_branches(call), step.in_a_loop(self._old_branch(step), call)):
                if precedent := next(self._free_ones(likeness), None):
                    return precedent
        return None

    def _in_same_place(self, step: _Step) -> _Step | None:
        """Find the precedent of a step whose call has changed."""
        expected = self._by_key.get(self._expected.get(step.identity, ""))
        if expected and self._is_free(expected):  # Its call has changed only with the results that it is made of.
            return expected
        branch, name = step.identity
        number = step_number(step.record.position)
        in_own_branch = self._first_unreserved([self._in_own_branch(step)]) or self._left_in_its_loop(step)
        if in_own_branch and self._new_branch_of.get(in_own_branch.identity.branch, branch) != branch:
            in_own_branch = None
        # Without a sign that the numbers have moved, a namesake is of another branch that has yet to come as far.
        may_have_moved = number == 1 or self._names.get((branch, number), name) != name
        if branch in self._old_branch_of or not may_have_moved:
            return in_own_branch
        namesakes = self._free_ones(step.among_branches())
        unpaired = (each for each in namesakes if each.identity.branch not in self._new_branch_of)
        if is_in_a_task(step.record.position) and number == 1:  # Tasks begin in the order of their creation.
            return self._first_unreserved(unpaired) or in_own_branch
        return in_own_branch or self._first_unreserved(unpaired)

    def _first_unreserved(self, precedents: Iterable[_Step | None]) -> _Step | None:
        unreserved = (each for each in precedents if each and key_of_attempts(each.record) not in self._reserved)
        return next(unreserved, None)

    def _in_own_branch(self, step: _Step) -> _Step | None:
        precedent = self._by_identity.get(Identity(self._old_branch(step), step.identity.name))
        is_usable = precedent and precedent.record.method == step.record.method and self._is_free(precedent)
        return precedent if is_usable else None

    def _left_in_its_loop(self, step: _Step) -> _Step | None:
        """If an earlier use of the step's name has taken its precedent, find the one which that has left."""
        branch = self._old_branch(step)
        had_a_precedent = Identity(branch, step.identity.name) in self._by_identity
        return self._first_unreserved(self._free_ones(step.in_a_loop(branch))) if had_a_precedent else None

    def _old_branch(self, step: _Step) -> str:
        return self._old_branch_of.get(step.identity.branch, step.identity.branch)

    def _free_ones(self, likeness: _Likeness) -> Iterator[_Step]:
        alike = self._alike.get(likeness, deque())
        while alike and not self._is_free(alike[0]):
            alike.popleft()
        return filter(self._is_free, alike)

    def _is_free(self, precedent: _Step) -> bool:
        key = key_of_attempts(precedent.record)
        return self._taken.isdisjoint([key, self._unless_void(key)])

    def _key_for(self, step: _Step, precedent: _Step | None) -> str:
        if precedent:
            return self._unless_void(key_of_attempts(precedent.record))
        # An attempt that was lost has left no record, and had this key.
        record = step.record
        key = attempt_key(self._first_run_id, branch_of(record.position), record.name)
        is_another_steps = key in self._by_key or key in self._taken  # Changed code has put it in that one's place.
        own = attempt_key(key, *step.identity, record.run, str(record.edition)) if is_another_steps else key
        return self._unless_void(own)

    def _unless_void(self, key: str) -> str:
        while key in self._void:
            key = attempt_key(key, "anew")
        return key


def _place_of(record: StepRecord) -> _Place:
    return record.position, record.name


def key_of_attempts(record: StepRecord) -> str:
    return record.attempt_key or attempt_key(record.run, branch_of(own_position(record.position)), record.name)


def key_of_undo(record: StepRecord, name: str) -> str:
    """Return the attempt key of a step's undo. It follows from the step's own, in whichever edition it is undone."""
    if record.attempt_key:
        return attempt_key(record.attempt_key, "undo")
    return attempt_key(record.run, undo_branch(own_position(record.position)), name)
