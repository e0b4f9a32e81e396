"""What becomes of a record that fails, which depends on who can deliver it again."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    SqsFifoPartialProcessor,
    process_partial_response,
)
from pydantic_core import to_jsonable_python

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import CruxError
from crux_cloud._events import Delivery
from crux_cloud._observer import Invoked, during
from crux_cloud._store import MOST_HOPS, DeadLetters, after_hops
from crux_cloud._types import Receipt
from crux_cloud._user_code import RetryAfterError, decisive, loggable
from crux_cloud.lambdas._setup import Json, setting, structured_logs

from ._envelopes import records_of, source_of
from ._own_queue import from_own_queue, remove_any_letter
from ._sources import from_invocation, from_record

logger = logging.getLogger("crux_cloud")


class IngestHandler:
    def __init__(self, app: App) -> None:
        self._runtime = runtime_of(app)
        self._inbound = self._runtime.inbound
        self._own_queue = setting("CRUX_INGEST_QUEUE_ARN")
        self._dead_letters = DeadLetters(setting("CRUX_INGEST_DEAD_LETTERS_URL"), lambda: self._runtime.store)
        self._logger = structured_logs()

    def __call__(self, event: Any, context: Any) -> Any:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        # A step may have caused the record, so that this invocation is part of a chain of any length.
        with during(Invoked()), after_hops(MOST_HOPS):
            return self._handle(event, context)

    def _handle(self, event: Any, context: Any) -> Any:
        records = records_of(event)
        if not records:
            return self._take(event, context.aws_request_id)
        if all(source_of(record) == "aws:sqs" for record in records):
            return process_partial_response(event, self._take_message, _processor(records[0]), context)
        # An error that may be temporary is raised, never reported by record: a stream's mapping may ignore the report
        # and lose the record. What came before that record is then delivered again, as duplicates.
        for record in records:
            self._take({"Records": [record]}, record.get("eventID"))
        return {"batchItemFailures": []}

    def _take_message(self, record: Any) -> None:
        """Store an SQS message's events. If that fails, its queue retries the message and then dead-letters it."""
        message = record.raw_event
        if message["eventSourceARN"] == self._own_queue:
            _, errors = self._store(lambda: from_own_queue(message, self._dead_letters))
            if not errors:
                remove_any_letter(message, self._dead_letters)
        else:
            _, errors = self._store(lambda: from_record(message))
        if errors:
            raise _for_retry(errors[0], message["messageId"])

    def _take(self, event: Any, record_id: str | None = None) -> Json:
        """Store an event that no queue holds, or else keep it as a dead letter."""
        # Lambda keeps an invocation's id when it retries it, which identifies an event that has nothing else.
        fallback = ("invocation", record_id) if record_id else ()
        receipt, errors = self._store(
            lambda: [each._replace(identity=each.identity or fallback) for each in from_invocation(event)]
        )
        if temporary := [error for error in errors if self._may_be_temporary(error)]:
            raise _for_retry(temporary[0], record_id)
        if errors:
            return self._give_up(event, errors[0], record_id)
        return dict(to_jsonable_python(receipt)) if receipt else {"dropped": True}

    def _store(self, read: Callable[[], list[Delivery]]) -> tuple[Receipt | None, list[Exception]]:
        """Try to store each of the events in one record. Return the last receipt, and every error."""
        try:
            deliveries = read()
        except Exception as error:
            return None, [error]
        receipt = None
        errors = []
        for delivery in deliveries:
            try:
                kept = self._inbound.rewritten(delivery)
                receipt = self._inbound.store(kept) if kept else None
            except Exception as error:
                errors.append(error)
        return receipt, errors

    def _may_be_temporary(self, error: Exception) -> bool:
        cause = decisive(error)
        return isinstance(cause, RetryAfterError) or self._runtime.store.is_outage(cause)

    def _give_up(self, event: Any, error: Exception, record_id: str | None) -> Json:
        """Send the event to the dead letters, and return the answer that says so."""
        logged = loggable(error)
        cause = decisive(error)
        code = str(cause.code) if isinstance(cause, CruxError) else None
        why = {"error": logged["error"], "code": code, "reason": logged["reason"]}
        self._dead_letters.send(event, why)
        logger.error("A record went to the dead letters", extra=logged | {"record_id": record_id})
        return {"dead_letter": True, **why}


def _processor(record: Json) -> BatchProcessor:
    # By the queue's name, since a standard queue's messages can have a group too.
    is_fifo = record.get("eventSourceARN", "").endswith(".fifo")
    processor = SqsFifoPartialProcessor(skip_group_on_error=True) if is_fifo else BatchProcessor(EventType.SQS)
    # Lambda slows its polling for a function that raises, so one bad message would delay the others.
    processor.raise_on_entire_batch_failure = False
    return processor


def _for_retry(cause: Exception, record_id: str | None) -> CruxError:
    """Return an error to raise instead of the cause, whose text may hold the payload and would be logged."""
    logged = loggable(cause)
    logger.warning("A record was not ingested", extra=logged | {"record_id": record_id})
    return CruxError(f"A record was not ingested: {logged['reason'] or logged['error']}", code="not_ingested")
