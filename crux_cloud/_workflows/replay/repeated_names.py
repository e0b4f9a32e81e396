"""Whether a record that has a step's name was made for other work.

A name that is used once stands for one piece of work, so its arguments may change. A name that is used again doesn't:
its records are told apart only by their order, which an edit can shift. So those must agree with their digests.

Not every difference is an edit. A replay runs no recorded step, so whatever a step once altered is now otherwise. And a
value that all the uses of a name have in common tells none of them from another.
"""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from crux_cloud._store import StepRecord
from crux_cloud._workflows.journal import MAIN, CallDigests, Journal, Part, Recorded, unnumbered

_DIGITS = re.compile(r"#?\d+")


class _Difference(NamedTuple):
    record: StepRecord
    is_certain: bool
    doubtful: frozenset[Hashable]
    """The identities of the differing parts that count only if the name's uses don't have them in common."""


@dataclass
class _Uses:
    """Those of one name."""

    common: dict[Hashable, object]
    """By identity. Each value is kept, so that no other can come to have its identity."""
    count: int = 0
    differences: list[_Difference] = field(default_factory=list)


class NameUses:
    """The uses of each name in one call of a body, in all of its branches."""

    def __init__(self, journal: Journal, build: str) -> None:
        self._journal = journal
        self._build = build
        self._by_name: dict[str, _Uses] = {}
        self._altered: dict[Hashable, object] = {}
        self._displaced: dict[tuple[str, str], StepRecord] = {}
        """The records whose steps now have other arguments, by their names less digits and their own arguments."""
        self._taken: dict[tuple[str, str], StepRecord] = {}
        """The same, by the arguments that they have now."""
        self._lock = threading.Lock()

    def note(self, name: str, record: StepRecord, given: CallDigests) -> list[StepRecord]:
        """Count a use of a name. Returns the records that are now known to have been made for other work."""
        values = {part.identity: part.value for part in (*given.arguments, *given.closed_over)}
        with self._lock:
            difference = self._compare(record, given)
            new = [difference] if difference and record.is_committed_to_its_arguments else []
            uses = self._by_name.setdefault(name, _Uses(values))
            uses.count += 1
            uses.differences += new
            common = {identity: value for identity, value in uses.common.items() if identity in values}
            has_learnt_more = uses.count == 2 or len(common) < len(uses.common)
            uses.common = common
            to_judge = uses.differences if has_learnt_more else new if uses.count > 1 else []
            found = [each.record for each in to_judge if each.is_certain or not each.doubtful <= common.keys()]
            if difference and difference.is_certain:
                has_namesakes = self._recorded_names[unnumbered(record.name)] > 1
                found += [record] if new and has_namesakes else self._exchanged_with(record, given)
            return found

    def has_differences(self) -> bool:
        """Whether any record was given something else, whether or not its name allows that."""
        return any(uses.differences for uses in self._by_name.values())

    def _compare(self, record: StepRecord, given: CallDigests) -> _Difference | None:
        if record.given is None or record.given == given.write(self._build):
            return None
        then = Recorded.read(record.given)
        is_same_code, altered = then.build == self._build, then.altered
        arguments = [part for part in given.arguments if part.fingerprint not in then.arguments.get(part.slot, ())]
        closed_over = [] if is_same_code else list(_replaced(then.closed_over, given.closed_over))
        is_certain = not then.arguments.keys() <= {part.slot for part in given.arguments}
        doubtful = set()
        for at, part in enumerate([*arguments, *closed_over]):
            if part.identity in self._altered:
                continue
            may_have_been_altered = part.is_mutable and (is_same_code or bool(altered))
            # A step may pick its work out of a sequence that all the uses have.
            tells_work_apart = at < len(arguments) or isinstance(part.value, list | tuple)
            if tells_work_apart and not may_have_been_altered:
                is_certain = True
            else:
                doubtful.add(part.identity)
        for part in (*given.arguments, *given.closed_over) if altered else ():
            if part.is_mutable and (part.fingerprint in altered or part.identity in doubtful):
                self._altered[part.identity] = part.value
        return _Difference(record, is_certain, frozenset(doubtful)) if is_certain or doubtful else None

    def _exchanged_with(self, record: StepRecord, given: CallDigests) -> list[StepRecord]:
        """Find steps of which one has taken over another's arguments, although their names or records allow a change.

        Code may number its steps itself, so the digits of a name are left out.
        """
        stem = _DIGITS.sub("", record.name)
        then, now = ((stem, text.partition(";")[0]) for text in (record.given or "", given.write()))
        other = self._displaced.get(now) or self._taken.get(then)
        if then != now and given.arguments:
            self._displaced[then] = self._taken[now] = record
        return [other, record] if other else []

    @cached_property
    def _recorded_names(self) -> Counter[str]:
        return Counter(unnumbered(record.name) for record in self._journal.under(MAIN) if record.given is not None)


def _replaced(recorded: dict[str, list[str]], now: Sequence[Part]) -> Iterator[Part]:
    """Find the closed-over values that stand in the place of others. To rename or add a variable is no other work."""
    slots = {part.slot for part in now}
    of_lost_names = [set(versions) for slot, versions in recorded.items() if slot not in slots]
    of_new_names = {part.fingerprint for part in now if part.slot not in recorded}
    has_lost_a_value = any(versions.isdisjoint(of_new_names) for versions in of_lost_names)
    for part in now:
        if part.slot in recorded:
            if part.fingerprint not in recorded[part.slot]:
                yield part
        elif has_lost_a_value and not any(part.fingerprint in versions for versions in of_lost_names):
            yield part
