"""Text that can always be written as UTF-8."""

from __future__ import annotations

import re

_LONE_SURROGATE = r"[\ud800-\udfff]"  # Compiled on first use, to spare the cold start.


def well_formed(text: str) -> str:
    """Put U+FFFD in place of each lone surrogate, which JSON can spell and UTF-8 can't.

    It is for messages. A user's data is refused instead, so that it is never changed in silence.
    """
    return text if text.isascii() else re.sub(_LONE_SURROGATE, "\ufffd", text)
