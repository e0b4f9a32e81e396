"""`step.sleep` and `step.sleep_until`."""

from __future__ import annotations

from crux_cloud._store import copy_with
from crux_cloud._util import id_bound, now_millis
from crux_cloud._workflows.journal import CallDigests
from crux_cloud._workflows.replay import Begin, Branch, Pause, Plan, Save, check_digests, reach


def plan_sleep(branch: Branch, name: str, wake_at: int, asked_for: object) -> Plan[None]:
    record = reach(branch, name, "sleep")
    if not record.finished:  # Its length may change, but it mustn't go to another branch's work.
        digests = CallDigests.of(asked_for=asked_for)
        check_digests(branch, name, record, digests)
        if not record.is_stored:
            record = copy_with(record, given=digests.write())
    while not record.finished:
        if record.is_stored and not record.is_due(now_millis()):
            yield Pause(record)
        yield Begin()
        is_over = record.is_stored or wake_at <= now_millis()
        changes = {"status": "completed"} if is_over else {"status": "waiting", "wake_at": wake_at}
        record = yield Save(record.revised(**changes))
    if record.wake_at is not None:
        branch.woke(id_bound(record.wake_at))
