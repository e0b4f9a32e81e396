"""Subscriber queue → subscribers.

A delivery that fails is sent again as a new, delayed message. Hiding the old one would keep it in flight, and SQS
gives out nothing once 120,000 are, so that one failing subscriber would stop all the others.
"""

from __future__ import annotations

import contextlib
import json
from typing import Any

from aws_lambda_powertools.utilities.batch import BatchProcessor, EventType, process_partial_response

from crux_cloud._app import App, runtime_of
from crux_cloud._errors import StoreError
from crux_cloud._events import SUBSCRIBER_TRIES, deliver_to_subscriber, is_nearly_a_dead_letter, redelivery_delay
from crux_cloud._observer import Invoked, SubscriberFailed, during, tell
from crux_cloud._services import MAX_DELAY, Queue
from crux_cloud._store import SubscriberFailure, after_hops
from crux_cloud._types import Attempt
from crux_cloud._user_code import attempt_key
from crux_cloud._workflows import describe_failure, write_failure

from ._setup import Json, setting, structured_logs

# Attributes of a message, so that a redrive, which sends only the body, starts afresh.
_TRIES = "crux-tries"
_DELAY_LEFT = "crux-delay-left"


class SubscribersHandler:
    def __init__(self, app: App) -> None:
        self._runtime = runtime_of(app)
        self._queue = Queue(setting("CRUX_SUBSCRIBER_QUEUE_URL"), fair_by="subscriber")
        self._dead_letters = Queue(setting("CRUX_SUBSCRIBER_DEAD_LETTERS_URL"), fair_by="subscriber")
        self._logger = structured_logs()

    def __call__(self, event: Json, context: Any) -> Any:
        self._logger.append_keys(function_request_id=context.aws_request_id)
        # Failures are reported, never raised: Lambda slows its polling for a function that raises, which would
        # let one subscriber delay the others.
        batch = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
        with during(Invoked()), after_hops(0):
            return process_partial_response(event, self._deliver, batch, context)

    def _deliver(self, record: Any) -> None:
        message = json.loads(record["body"])
        earlier_tries = _number(record, _TRIES)
        tries = earlier_tries + int(record["attributes"]["ApproximateReceiveCount"])
        if delay := _number(record, _DELAY_LEFT):
            self._put_off(message, earlier_tries, delay)
        elif tries > SUBSCRIBER_TRIES:  # Crashes have used up the remaining tries.
            self._dead_letters.send([message])
        else:
            self._try(message, tries)

    def _try(self, message: Json, tries: int) -> None:
        """Call the subscriber. If it fails, send the message again later, or to the dead letters."""
        attempt = Attempt(tries, None, attempt_key(message["event"], message["subscriber"]))
        try:
            deliver_to_subscriber(self._runtime.bus, message["subscriber"], message["event"], attempt)
        except Exception as error:
            tell(SubscriberFailed(message["subscriber"], message["event"], tries, error))
            if is_nearly_a_dead_letter(tries):
                self._note_failure(message, tries, error)
            delay = redelivery_delay(error, tries)
        else:
            return
        # Outside the handler of the subscriber's error, whose text must not reach the log with a fault's.
        if tries < SUBSCRIBER_TRIES:
            self._put_off(message, tries, delay)
        else:
            self._dead_letters.send([message])

    def _put_off(self, message: Json, tries: int, delay: int) -> None:
        """Send the message again after `delay`. A longer delay than SQS allows takes several messages in turn."""
        self._queue.send_later(message, delay, {_TRIES: tries, _DELAY_LEFT: max(delay - MAX_DELAY, 0)})

    def _note_failure(self, message: Json, tries: int, error: Exception) -> None:
        """Store the error for an operator, since a message can't be changed and the log has no exception's text."""
        subscriber = message["subscriber"]
        failure = describe_failure(error, f"Subscriber {subscriber!r} failed", "subscriber_failed", None, tries)
        with contextlib.suppress(StoreError):
            self._runtime.store.failures.note(SubscriberFailure(message["event"], subscriber, write_failure(failure)))


def _number(record: Any, attribute: str) -> int:
    return int(record["messageAttributes"].get(attribute, {}).get("stringValue", 0))
