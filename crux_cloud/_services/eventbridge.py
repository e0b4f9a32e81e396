"""Sending to EventBridge."""

from __future__ import annotations

from datetime import datetime

from crux_cloud._errors import StoreError

from .aws import call_aws


def check_bus(bus: str) -> None:
    """Raise if the bus doesn't exist. PutEvents would answer with success, and drop the event."""
    call_aws("events", "describe_event_bus", {"Name": bus})


def put_on_bus(bus: str, source: str, detail_type: str, detail: str, time: datetime) -> None:
    entry = {"EventBusName": bus, "Source": source, "DetailType": detail_type, "Detail": detail, "Time": time}
    (result,) = call_aws("events", "put_events", {"Entries": [entry]})["Entries"]
    if result.get("ErrorCode"):  # An entry fails inside a 200.
        raise StoreError(f"EventBridge refused the event: {result['ErrorCode']}: {result.get('ErrorMessage', '')}")
