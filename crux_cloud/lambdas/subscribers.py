"""Subscriber queue → subscribers."""

from __future__ import annotations

import json
import logging
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response

from crux_cloud.app import App
from crux_cloud.events._subscribers import retry_delay
from crux_cloud.store import Queue
from crux_cloud.values._errors import ConfigError, CruxError
from crux_cloud.values._raised import fault_of

from ._setup import Json, setting, structured_logs

logger = logging.getLogger("crux_cloud")


class SubscribersHandler:
    def __init__(self, app: App) -> None:
        self._bus = app._bus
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
            subscriber = self._bus.subscribers.get(message["subscriber"])
            if subscriber is None:
                raise ConfigError(f"The deployed code has no subscriber named {message['subscriber']!r}.")
            subscriber.deliver(self._bus.store, message["event"])
        except Exception as error:
            tries = int(record["attributes"]["ApproximateReceiveCount"])
            context = {"subscriber": message["subscriber"], "event_id": message["event"], "attempt": tries}
            logger.warning("A subscriber failed", extra=context | fault_of(error))
            self._queue.hide(record["receiptHandle"], retry_delay(error, tries))
            # Not the error itself, whose text the batch processor would ask for: making that can fail too.
            raise CruxError("A subscriber failed.") from None
