"""Event names, from what AWS calls things."""

from __future__ import annotations

import re

from crux_cloud._codec import digest
from crux_cloud._util import MAX_NAME, as_segments


def event_name(text: str, ending: str = "") -> str:
    """Return a valid event name for the text.

    AWS allows longer names than events have. Those are cut, and told apart by a hash of the whole.
    """
    room = MAX_NAME - len(ending)
    if len(text) > room:
        suffix = f"-{digest(text)[:8]}"
        text = text[: room - len(suffix)] + suffix
    return as_segments(text) + ending


def resource_in(arn: str) -> str:
    """Return the name of a queue, topic, stream or table. A consumer's or a table stream's ARN goes on after it."""
    return arn.split("/")[1] if "/" in arn else arn.rpartition(":")[2]


def hyphenated(words: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "-", words).lower()
