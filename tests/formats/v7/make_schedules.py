"""How schedules.json was made: `python -m tests.formats.v7.make_schedules`.

It holds schedules of each kind: with a large input, of `cron=`, deleted, and with a run that was stored early.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from crux_cloud import App
from crux_cloud._background import due_schedules
from crux_cloud.testing import LocalCloud
from tests.formats import dumps

DUMP = Path(__file__).with_name("schedules.json")
LARGE = "x" * 70_000


def build():
    app = App("formats")
    app.workflow("report")(lambda step, given: given)
    app.workflow("hourly", cron="0 * * * *")(lambda step, tick: tick.hour)
    return app


def main():
    if DUMP.exists():
        sys.exit(f"{DUMP} exists. Users have data like it, so it must never be made again.")
    app = build()
    with LocalCloud(app, start=datetime(2030, 1, 1, tzinfo=UTC)) as cloud, patch.object(due_schedules, "CROWD", 1):
        app.schedules.put("large", "report", cron="0 3 * * *", timezone="Europe/Paris", input=LARGE, tags={"n": 1})
        for id_ in ("early", "withdrawn", "deleted"):
            app.schedules.put(id_, "report", cron="0 1 * * *", input=id_, tags={"n": 2})
        cloud.advance("58m")
        app.schedules.delete("deleted")
        dumps.save(cloud, DUMP, {})


if __name__ == "__main__":
    main()
