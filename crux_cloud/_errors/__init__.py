"""The errors that users catch, by origin. Those that users raise are in `_user_code`."""

from .base import CruxError, quote
from .failures import RunError, StepError
from .faults import StoreError, on_behalf_of, resource_of, unconfirmed
from .refusals import ConfigError, Issue, SignalError, TransitionError, WriteError

__all__ = [
    "ConfigError",
    "CruxError",
    "Issue",
    "RunError",
    "SignalError",
    "StepError",
    "StoreError",
    "TransitionError",
    "WriteError",
    "on_behalf_of",
    "quote",
    "resource_of",
    "unconfirmed",
]
