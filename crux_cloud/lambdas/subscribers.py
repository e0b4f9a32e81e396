"""Subscriber queue → subscribers."""

from __future__ import annotations

import json
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import CruxError
from crux_cloud._events import deliver_to_subscriber, redelivery_delay
from crux_cloud._observer import SubscriberFailed, tell
from crux_cloud._services import Queue

from ._setup import Json, setting, structured_logs


class SubscribersHandler:
    def __init__(self, app: App) -> None:
        self._runtime = runtime_of(app)
        self._queue = Queue(setting("CRUX_SUBSCRIBER_QUEUE_URL"))
        self._logger = structured_logs()

    def __call__(self, event: Json, context: Any) -> Any:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        # Failures are reported, never raised: Lambda slows its polling for a function that raises, which would
        # let one subscriber delay the others.
        batch = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
        return process_partial_response(event, self._deliver, batch, context)

    def _deliver(self, record: Any) -> None:
        message = json.loads(record["body"])
        try:
            deliver_to_subscriber(self._runtime.bus, message["subscriber"], message["event"])
        except Exception as error:
            tries = int(record["attributes"]["ApproximateReceiveCount"])
            tell(SubscriberFailed(message["subscriber"], message["event"], tries, error))
            self._queue.hide(record["receiptHandle"], redelivery_delay(error, tries))
            # Not the error itself, whose text the batch processor would ask for: making that can fail too.
            raise CruxError("A subscriber failed.") from None
