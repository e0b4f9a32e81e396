from datetime import UTC, datetime

import pytest

from crux_cloud._background import due_schedules

START = datetime(2030, 1, 1, 0, 30, tzinfo=UTC)


@pytest.fixture
def report(app):
    return app.workflow("report")(lambda step, given: given)


@pytest.fixture
def cloud(app, local_cloud):
    """It is half past midnight, on a Tuesday."""
    return local_cloud(app, start=START)


@pytest.fixture
def crowded(monkeypatch):
    """One tick counts as a crowd, so every run is stored early."""
    monkeypatch.setattr(due_schedules, "CROWD", 1)


@pytest.fixture(params=["at its tick", "early"])
def either_way(request):
    if request.param == "early":
        request.getfixturevalue("crowded")


@pytest.fixture
def fired(app):
    """Gives the time and the input of each run that wasn't skipped, oldest first."""

    def runs():
        return [(f"{run.created_at:%H:%M}", run.input) for run in app.runs.list() if run.status != "skipped"][::-1]

    return runs
