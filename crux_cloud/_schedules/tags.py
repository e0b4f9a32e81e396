"""A schedule's tags, which are those that its runs will get, so that an erasure by any of them finds it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import islice

from crux_cloud._codec import decode_input
from crux_cloud._store import RunRecord, ScheduleRecord, Store, copy_with
from crux_cloud._user_code import try_briefly
from crux_cloud._util import in_parallel
from crux_cloud._workflows import Definition, with_given_tags, with_own_tags

_PAGE = 100


def with_tags(
    schedule: ScheduleRecord, definition: Definition, input_text: str | None, given: Mapping[str, str]
) -> ScheduleRecord:
    """Give the schedule these tags, and those that the workflow's `tags=` gives for the input."""
    run = with_given_tags(RunRecord("", definition.name, "queued", confinement=schedule.confinement), {}, given)
    if input_text and definition.tags:
        tagged = try_briefly(partial(with_own_tags, run, definition, partial(decode_input, input_text)))
        run = tagged[0] if tagged else run
    return copy_with(schedule, tags_text=run.tags_text, given_tags=frozenset(given), has_own_tags=run.has_own_tags)


def tag_a_page(store: Store, definitions: Mapping[str, Definition], after: str) -> str:
    """Tag the next schedules whose workflow has gained a `tags=` since they were put. Return where to go on, or "".

    Their next tick would do so too, but an erasure can't wait for that.
    """

    def tag(id_: str, read: ScheduleRecord | None) -> None:
        budget = store.budget()
        while read and read.input and not read.has_own_tags and read.workflow in names:
            schedule = with_tags(read, definitions[read.workflow], store.values.read(read.input), read.tags_given)
            if not schedule.has_own_tags or store.commit_if(*store.schedules.replace(read, schedule)):
                return
            budget.wait("the schedule keeps changing")
            read = store.schedules.get(id_)

    untagged = store.schedules.workflows_without_own_tags()
    names = [name for name in untagged if name in definitions and definitions[name].tags]
    ids = list(islice(store.schedules.listed(names, after), _PAGE)) if names else []
    in_parallel(lambda read: tag(read.id, read), list(store.schedules.get_many(ids)))
    return ids[-1] if len(ids) == _PAGE else ""
