"""Subscriber queue → subscribers."""

from __future__ import annotations

import contextlib
import json
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import CruxError, StoreError
from crux_cloud._events import deliver_to_subscriber, is_nearly_a_dead_letter, redelivery_delay
from crux_cloud._observer import Invoked, SubscriberFailed, during, tell
from crux_cloud._services import Queue
from crux_cloud._store import SubscriberFailure
from crux_cloud._workflows import describe_failure, write_failure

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
        with during(Invoked()):
            return process_partial_response(event, self._deliver, batch, context)

    def _deliver(self, record: Any) -> None:
        message = json.loads(record["body"])
        try:
            deliver_to_subscriber(self._runtime.bus, message["subscriber"], message["event"])
        except Exception as error:
            tries = int(record["attributes"]["ApproximateReceiveCount"])
            tell(SubscriberFailed(message["subscriber"], message["event"], tries, error))
            if is_nearly_a_dead_letter(tries):
                self._note(message, tries, error)
            self._queue.hide(record["receiptHandle"], redelivery_delay(error, tries))
            # Not the error itself, whose text the batch processor would ask for: making that can fail too.
            raise CruxError("A subscriber failed.") from None

    def _note(self, message: Json, tries: int, error: Exception) -> None:
        """For an operator: a message can't be changed, and the log has no exception's text."""
        failure = describe_failure(
            error, f"Subscriber {message['subscriber']!r} failed", "subscriber_failed", None, tries
        )
        with contextlib.suppress(StoreError):
            self._runtime.store.failures.note(
                SubscriberFailure(message["event"], message["subscriber"], write_failure(failure))
            )
