"""The boundary with users' functions: how they are called, and what may come out of them."""

from .calling import call_body, call_step, call_user, check_function
from .raised import (
    STOPS,
    Interruption,
    NonRetryableError,
    RetryAfterError,
    as_raised,
    decisive,
    loggable,
    requested_delay,
)

__all__ = [
    "STOPS",
    "Interruption",
    "NonRetryableError",
    "RetryAfterError",
    "as_raised",
    "call_body",
    "call_step",
    "call_user",
    "check_function",
    "decisive",
    "loggable",
    "requested_delay",
]
