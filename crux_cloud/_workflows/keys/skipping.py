"""When a run is skipped because of its key: another run has taken its event, or came first under "skip".

Which of two runs came first goes by their creation, however late either reaches a worker. So a run commits with an
*arrival*: an item beside the key's lock, which says that the run wants the key and that no worker has seen it yet.
"""

from __future__ import annotations

from collections.abc import Iterator

from crux_cloud._store import LockRecord, RunRecord, Store
from crux_cloud._types import Failure
from crux_cloud._util import SWITCHED_OFF, Safeguard, observe_id
from crux_cloud._workflows.journal import Skipped

from .shared_events import is_awaited, other_taker


def skipped_if_taken(store: Store, run: RunRecord, lock: str) -> Skipped | None:
    """Return the run's outcome if another run of its key has taken its event."""
    event = store.events.get(run.event) if run.event else None
    taker = other_taker(event, lock, run) if event else None
    if not taker:
        return None
    return Skipped(Failure("key_held", f"Run {taker} had the same key, and took its event."))


def skipped_for_a_rival(
    store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord | None, arrivals: Iterator[str]
) -> Skipped | None:
    """Return the run's outcome if it must give way to the key's last `holder`, or to one of the `arrivals`."""
    if holder and _is_duplicate_of(store, run, lock, holder):
        rival = None if _would_lose_its_event(store, run, lock, holder) else holder
    else:
        rival = _rival_among(store, run, lock, holder, arrivals)
    if rival is None:
        return None
    observe_id(rival.id)  # A hand-over tells by this run's end that it gave way to the rival, whatever the clocks say.
    return Skipped(Failure("key_held", f"Run {rival.id} had the same key."))


def _rival_among(
    store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord | None, arrivals: Iterator[str]
) -> RunRecord | None:
    """Return an older run that no worker has seen yet, and that is to have the key instead of this one.

    An arrival goes with its run's end. So one that has ended by now was live beside this run, whatever the clocks say.
    """
    if Safeguard.ARRIVALS in SWITCHED_OFF:
        return None
    for older_id in arrivals:
        if older_id >= run.arrived:
            break
        older = store.runs.get(older_id)
        if older is None:
            continue
        # Of two events with one stamp, the later may have the older run, and this one's is then before its window.
        is_a_rival = not _would_lose_its_event(store, run, lock, older)
        if is_a_rival and not _is_to_be_skipped(store, older, lock, holder):
            return older
    return None


def _is_to_be_skipped(store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord | None) -> bool:
    if lock.awaited and skipped_if_taken(store, run, lock.name):
        return True
    return holder is not None and _is_duplicate_of(store, run, lock, holder)


def _is_duplicate_of(store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord) -> bool:
    """Return whether the run was created while the holder was live.

    One that the holder itself started is no duplicate, but the next to have the key.
    """
    was_live = holder.ended is None or holder.ended > run.arrived
    return was_live and not _was_started_by(store, holder, run) and not _came_after_hand_over(store, run, lock, holder)


def _came_after_hand_over(store: Store, run: RunRecord, lock: LockRecord, holder: RunRecord) -> bool:
    """Return whether the holder's hand-over looked for the run's event, and so would have found it had it been there.

    Such a run was created after the holder's end, whatever the clocks say.
    """
    is_in_window = run.event is not None and run.event > holder.window_start
    return is_in_window and _would_lose_its_event(store, run, lock, holder)


def _was_started_by(store: Store, holder: RunRecord, run: RunRecord) -> bool:
    """Return whether one of the holder's steps started the run, by a trigger or an emit."""
    if run.parent or not run.cause:  # A child doesn't count, since its parent would wait for ever.
        return False
    started = store.events.find(run.event) if run.event else run
    return started is not None and started.cause == holder.id


def _would_lose_its_event(store: Store, run: RunRecord, lock: LockRecord, rival: RunRecord) -> bool:
    """Return whether skipping the run would lose its event.

    An event in an awaited channel must get a run after the rival. It is lost if the rival's hand-over won't find it.
    """
    if not (lock.awaited and run.event):
        return False
    is_in_rivals_window = run.event > rival.window_start
    has_handed_over = not rival.live and bool(rival.awaited)
    if is_in_rivals_window and not has_handed_over:
        return False
    event = store.events.require(run.event)
    return is_awaited(lock.awaited, event.name, store.events.payload(event))
