"""Run queue → worker."""

from __future__ import annotations

import json
from typing import Any

from crux_cloud._app import App, runtime_of
from crux_cloud._workflows import Worker

from ._metrics import publish_metrics
from ._setup import Json, structured_logs


class WorkerHandler:
    """A batch is one message, since a run may take the whole invocation. If it raises, that one comes again."""

    def __init__(self, app: App) -> None:
        self._worker = Worker(runtime_of(app).workflows)
        publish_metrics()
        self._logger = structured_logs()

    def __call__(self, event: Json, context: Any) -> Json:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        for record in event["Records"]:
            message = json.loads(record["body"])
            self._worker.work(message["run"], message["at"], context.get_remaining_time_in_millis)
        return {"batchItemFailures": []}
