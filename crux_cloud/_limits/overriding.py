"""Storing and removing a limit's overrides, so that nothing starts by the old settings once the call has returned.

A change commits with the writes from `waking`, which create the run that wakes whatever is held back. Since a run is
created only once, they also keep a repeated request from undoing a later change.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from crux_cloud._store import Override, RefusedError, Store, Write, copy_with
from crux_cloud._util import SECOND, current_clock, now_millis

from .demands import OVERRIDES_HOLD_FOR


def store_override(store: Store, override: Override, waking: Callable[[], Sequence[Write]]) -> Override:
    """Create or replace the override, and return it as it is stored."""
    budget = store.budget()
    while True:
        announcement = store.overrides.announce(override.limit)
        override = copy_with(override, set_at=now_millis())
        replaces = store.overrides.get(override.limit, override.id) is not None
        creates_the_run = waking()
        try:
            store.commit(*store.overrides.store(override, announcement, replaces=replaces), *creates_the_run)
        except RefusedError as refusal:
            was_applied_unanswered = creates_the_run[0] in refusal.failed
            if not was_applied_unanswered:  # Another caller has made a change meanwhile.
                budget.wait("the limit's overrides keep changing")
                continue
        _wait_for_starts_under_way()
        return override


def remove_override(store: Store, override: Override, waking: Callable[[], Sequence[Write]]) -> bool:
    """Remove the override, and return whether there was one."""
    is_stored = store.overrides.get(override.limit, override.id) is not None
    if is_stored:
        store.commit_if(*store.overrides.remove(override), *waking())
    store.overrides.withdraw_if_unused(override.limit)
    _wait_for_starts_under_way()  # Also if there was none, since another caller may have removed it just now.
    return is_stored


def _wait_for_starts_under_way() -> None:
    current_clock().pause(OVERRIDES_HOLD_FOR / SECOND)
