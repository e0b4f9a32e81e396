"""Run queue → worker."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from crux_cloud._app import App, runtime_of
from crux_cloud._observer import Invoked, during
from crux_cloud._services import Queue
from crux_cloud._util import has_left_threads_behind, now_millis
from crux_cloud._workflows import RunMessage, Worker

from ._metrics import publish_metrics
from ._setup import Json, setting, structured_logs


class WorkerHandler:
    """A batch is one message, since a run may take the whole invocation. If it raises, that one comes again."""

    def __init__(self, app: App) -> None:
        self._worker = Worker(runtime_of(app).workflows, self._end_process)
        publish_metrics()
        self._logger = structured_logs()

    def __call__(self, event: Json, context: Any) -> Json:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        try:
            with during(Invoked()):
                kept = [record for record in event["Records"] if not self._use_up(record, context)]
        finally:
            if has_left_threads_behind():
                self._end_process()
        # Reported, never raised: Lambda slows its polling for a function that raises.
        return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in kept]}

    def _use_up(self, record: Json, context: Any) -> bool:
        """False if the message is to come again."""
        message, deliveries = json.loads(record["body"]), record.get("attributes", {}).get("ApproximateReceiveCount", 1)
        hint = RunMessage(message["run"], message["at"], message.get("abandoned"), int(deliveries))
        later = self._worker.work(hint, context.get_remaining_time_in_millis)
        if later is None:
            return True
        queue = Queue(setting("CRUX_RUN_QUEUE_URL"))
        if later.abandoned:
            queue.send(
                [{"run": hint.run, "at": max(now_millis() + later.delay, hint.timer), "abandoned": later.abandoned}]
            )
            return True
        queue.hide(record["receiptHandle"], later.delay)
        return False

    def _end_process(self) -> None:
        """Nothing else can stop a step that has timed out. Off Lambda the process isn't the function's to end."""
        if "AWS_LAMBDA_RUNTIME_API" in os.environ:
            self._logger.warning("A step that timed out is still running, so this process ends")
            sys.stdout.flush()
            os._exit(1)
