"""What judging gives, and how two judgements of one subject combine.

A subject is judged again whenever something that it came of is, and its judgement only ever grows: from none to shared
to owned. So the order in which leads are judged doesn't matter.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crux_cloud._builtins.erasure.data import Strings
from crux_cloud._store import Judgement, Lead, copy_with


class Judged(NamedTuple):
    judgement: Judgement | None
    leads: Sequence[Lead] = ()
    """What the judging itself has turned up, apart from the subject's consequences."""


def merge_judgements(old: Judgement | None, new: Judgement | None) -> Judgement | None:
    """Combine two judgements of one subject. The data that the earlier rested on may have been erased since."""
    if old is None or new is None:
        return old or new
    strings = Strings.read_all([old, new]).write()
    merged = copy_with(old, strings=strings, data_from=new.data_from, is_shared=old.is_shared and new.is_shared)
    if merged.is_shared:
        return copy_with(merged, since=min(old.since, new.since), received=old.received | new.received)
    return copy_with(merged, since="", received=frozenset(), is_unreadable=False)


def is_owned(judgement: Judgement | None) -> bool:
    return judgement is not None and not judgement.is_shared


def is_any_owned(judgements: Iterable[Judgement]) -> bool:
    return any(map(is_owned, judgements))


def has_reason(leads: Sequence[Lead], *reasons: str) -> bool:
    return any(lead.reason in reasons for lead in leads)
