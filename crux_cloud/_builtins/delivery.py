"""The built-in workflow that gives one replayed event to a subscriber, and tries again if the subscriber fails."""

from __future__ import annotations

from typing import Any

from crux_cloud._codec import compact_json
from crux_cloud._events import Bus, deliver_to_subscriber
from crux_cloud._user_code import current_attempt
from crux_cloud._workflows import Definition, Retry, Step, Workflows

from .names import DELIVERY


def add_delivery(workflows: Workflows) -> None:
    def attempt(bus: Bus, subscriber: str, event_id: str) -> None:
        deliver_to_subscriber(bus, subscriber, event_id, current_attempt())

    def deliver(step: Step, delivery: dict[str, Any]) -> None:
        step.run("deliver", attempt, workflows.bus, delivery["subscriber"], delivery["event"])

    workflows.add(Definition(DELIVERY, deliver, retries=Retry(attempts=8, first="10s", longest="1h")))


def input_of_delivery(subscriber: str, event_id: str) -> str:
    return compact_json({"subscriber": subscriber, "event": event_id})
