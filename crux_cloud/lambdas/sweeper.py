"""Schedule → sweeper."""

from __future__ import annotations

from typing import Any

from crux_cloud._app import App, runtime_of
from crux_cloud._background import sweep
from crux_cloud._services import Queue
from crux_cloud._util import to_millis

from ._metrics import publish_metrics
from ._setup import Json, setting, structured_logs


class SweeperHandler:
    def __init__(self, app: App) -> None:
        self._runtime = runtime_of(app)
        publish_metrics()
        self._runs = Queue(setting("CRUX_RUN_QUEUE_URL"))
        self._retention = to_millis(f"{setting('CRUX_RETENTION_DAYS')}d")
        self._has_published = False
        self._logger = structured_logs()

    def __call__(self, _event: Json, context: Any) -> None:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        sweep(self._runtime.workflows, self._runs, context.get_remaining_time_in_millis, self._retention)
        if not self._has_published:
            self._runtime.store.catalog.publish(self._runtime.manifest())
            self._has_published = True
