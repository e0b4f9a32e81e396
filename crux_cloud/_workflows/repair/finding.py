"""Finding the step that a user has named."""

from __future__ import annotations

from collections.abc import Sequence

from crux_cloud._errors import RunError, quote
from crux_cloud._store import RunRecord, StepRecord
from crux_cloud._workflows.journal import MAIN, Journal, is_undo
from crux_cloud._workflows.keys import not_retryable

_NAMES_LISTED = 8


class NoSuchStep(RunError):
    code = "not_retryable"


def steps_of_the_body(journal: Journal) -> list[StepRecord]:
    return [record for record in journal.under(MAIN) if record.method != "cancel_on" and not is_undo(record.position)]


def full_name(journal: Journal, record: StepRecord) -> str:
    """Return a step's name after that of its branch, such as `pages[3].fetch`."""
    return ".".join(filter(None, journal.identity(record)))


def find_step(run: RunRecord, journal: Journal, name: str) -> StepRecord:
    """Find the step with this full name, or else the only one with this name in any branch."""
    steps = steps_of_the_body(journal)
    candidates = [record for record in steps if name.endswith(record.name)]
    found = [record for record in candidates if full_name(journal, record) == name]
    found = found or [record for record in candidates if record.name == name]
    if len(found) > 1:
        raise not_retryable(
            run, f"it has a step {quote(name)} in several branches. Name one of: {_listed(journal, found)}"
        )
    if not found:
        known = f"Its steps are: {_listed(journal, steps)}" if steps else "It has recorded no steps"
        raise NoSuchStep(f"Run {run.id} can't be retried: it has no step {quote(name)}. {known}.", run_id=run.id)
    return found[0]


def _listed(journal: Journal, records: Sequence[StepRecord]) -> str:
    names = ", ".join(repr(full_name(journal, record)) for record in records[:_NAMES_LISTED])
    return f"{names} and {len(records) - _NAMES_LISTED:,} more" if len(records) > _NAMES_LISTED else names
