"""Helpers that the tests of workflows share."""

from pydantic import BaseModel

from tests.support import items


def statuses(app, *runs):
    return [app.runs.get(run.id).status for run in runs]


def is_clean(cloud):
    return items(cloud, "waiter") == [] and not any("due_at" in run for run in items(cloud, "run"))


def finish(app, cloud, body, after="1h", **options):
    run = app.workflow("w", **options)(body).trigger()
    cloud.advance(after)
    return app.runs.get(run.id)


class Total(BaseModel):
    cents: int
