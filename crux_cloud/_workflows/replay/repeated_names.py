"""Whether a record that has a step's name was made for other work.

A name that is used once stands for one piece of work, so its arguments may change. A name that is used again doesn't:
its records are told apart only by their order, which an edit can shift. So those must agree with their digests.

Not every difference is an edit. A replay runs no recorded step, so whatever a step once altered is now otherwise. And a
value that all the uses of a name have in common tells none of them from another.
"""

from __future__ import annotations

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from crux_cloud._store import StepRecord
from crux_cloud._workflows.journal import MAIN, CallDigests, Journal, Part, RecordedDigests, unnumbered

_DIGITS = re.compile(r"#?\d+")


class _Difference(NamedTuple):
    """How a step's present arguments differ from those of its record."""

    record: StepRecord
    is_certain: bool
    """Whether the difference shows other work, whatever the name's other uses have."""
    doubtful: frozenset[Hashable]
    """The identities of the differing parts that count only if the name's uses don't have them in common."""


class _Uses:
    """The uses of one name so far."""

    def __init__(self) -> None:
        self.count = 0
        self.common: dict[Hashable, object] = {}
        """The values that all of them have, by identity. Each is kept, so that no other can come to have its id."""
        self.differences: list[_Difference] = []

    def add(self, digests: CallDigests, difference: _Difference | None = None) -> list[StepRecord]:
        """Count a use, and return the records that are now known to have been made for other work."""
        values = {part.identity: part.value for part in digests.parts}
        new = [difference] if difference else []
        self.count += 1
        self.differences += new
        if self.count == 1:
            self.common = values
            return []
        common = {identity: value for identity, value in self.common.items() if identity in values}
        has_learnt_more = self.count == 2 or len(common) < len(self.common)
        self.common = common
        to_judge = self.differences if has_learnt_more else new
        return [each.record for each in to_judge if each.is_certain or not each.doubtful <= common.keys()]


class RepeatedNames:
    """The uses of each name in one call of a body, in all of its branches."""

    def __init__(self, journal: Journal, code_id: str) -> None:
        self._journal = journal
        self._code_id = code_id
        self._uses: dict[str, _Uses] = defaultdict(_Uses)
        self._uncounted: list[tuple[str, CallDigests]] | None = []
        """The waits so far, while all steps agree with their records. Most replays never need them counted.

        Other steps are counted at once, since to list them would keep all their arguments in memory.
        """
        self._altered: dict[Hashable, object] = {}
        """By identity, the values that some step is known to have altered."""
        self._by_old_arguments: dict[tuple[str, str], StepRecord] = {}
        """The records whose steps now have other arguments, by their names less digits and their own arguments."""
        self._by_new_arguments: dict[tuple[str, str], StepRecord] = {}
        """The same records, by the arguments that their steps have now."""
        self._lock = threading.Lock()

    def note(self, name: str, record: StepRecord, digests: CallDigests) -> list[StepRecord]:
        """Count a use of a name, and return the records that are now known to have been made for other work."""
        agrees = record.given is None or record.given == digests.write(self._code_id)
        with self._lock:
            if self._uncounted is not None:
                if agrees and record.method == "wait_for_event":
                    self._uncounted.append((name, digests))
                    return []
                if agrees:
                    return self._uses[name].add(digests)
                for earlier_name, earlier_digests in self._uncounted:
                    self._uses[earlier_name].add(earlier_digests)
                self._uncounted = None
            return self._judge(name, record, digests, None if agrees else self._compare(record, digests))

    def has_differences(self) -> bool:
        """Tell whether any record was given something else, whether or not its name allows that."""
        return any(uses.differences for uses in self._uses.values())

    def _judge(
        self, name: str, record: StepRecord, digests: CallDigests, difference: _Difference | None
    ) -> list[StepRecord]:
        is_binding = record.is_committed_to_its_arguments
        found = self._uses[name].add(digests, difference if is_binding else None)
        if not (difference and difference.is_certain):
            return found
        has_namesakes = self._recorded_names[unnumbered(record.name)] > 1
        if is_binding and has_namesakes:
            return [*found, record]
        return [*found, *self._exchanged_with(record, digests)]

    def _compare(self, record: StepRecord, digests: CallDigests) -> _Difference | None:
        """Work out how a call differs from its record's digests. Return None if altered values explain it all."""
        then = RecordedDigests.read(record.given or "")
        is_same_code = then.code_id == self._code_id
        altered = then.altered
        arguments = [part for part in digests.arguments if part.fingerprint not in then.arguments.get(part.key, ())]
        closed_over = [] if is_same_code else list(_replaced(then.closed_over, digests.closed_over))
        # A step may pick its work out of a sequence that all the uses have.
        differing = [(part, True) for part in arguments]
        differing += [(part, isinstance(part.value, list | tuple)) for part in closed_over]

        has_lost_an_argument = not then.arguments.keys() <= {part.key for part in digests.arguments}
        is_certain = has_lost_an_argument
        doubtful = set()
        for part, tells_work_apart in differing:
            if part.identity in self._altered:
                continue
            may_have_been_altered = part.is_mutable and (is_same_code or bool(altered))
            if tells_work_apart and not may_have_been_altered:
                is_certain = True
            else:
                doubtful.add(part.identity)

        if altered:
            for part in digests.parts:
                if part.is_mutable and (part.fingerprint in altered or part.identity in doubtful):
                    self._altered[part.identity] = part.value
        return _Difference(record, is_certain, frozenset(doubtful)) if is_certain or doubtful else None

    def _exchanged_with(self, record: StepRecord, digests: CallDigests) -> list[StepRecord]:
        """Find steps of which one has taken over another's arguments, although their names or records allow a change.

        Code may number its steps itself, so the digits of a name are left out.
        """
        stem = _DIGITS.sub("", record.name)
        old = (stem, _arguments_in(record.given or ""))
        new = (stem, _arguments_in(digests.write()))
        other = self._by_old_arguments.get(new) or self._by_new_arguments.get(old)
        if old != new and digests.arguments:
            self._by_old_arguments[old] = record
            self._by_new_arguments[new] = record
        return [other, record] if other else []

    @cached_property
    def _recorded_names(self) -> Counter[str]:
        return Counter(unnumbered(record.name) for record in self._journal.under(MAIN) if record.given is not None)


def _arguments_in(stored_digests: str) -> str:
    return stored_digests.partition(";")[0]


def _replaced(recorded: dict[str, list[str]], now: Sequence[Part]) -> Iterator[Part]:
    """Find the closed-over values that stand in the place of others. To rename or add a variable is no other work."""
    keys = {part.key for part in now}
    of_lost_names = [set(versions) for key, versions in recorded.items() if key not in keys]
    of_new_names = {part.fingerprint for part in now if part.key not in recorded}
    has_lost_a_value = any(versions.isdisjoint(of_new_names) for versions in of_lost_names)
    for part in now:
        if part.key in recorded:
            if part.fingerprint not in recorded[part.key]:
                yield part
        elif has_lost_a_value and not any(part.fingerprint in versions for versions in of_lost_names):
            yield part
