"""One worker's exclusive right to one run, and what the worker keeps track of while it lasts."""

from .batching import defer, store_deferred
from .lease import WORKER_DIED, Code, Lease, new_lease_token
from .releasing import abandon_attempts, give_back, release

__all__ = [
    "WORKER_DIED",
    "Code",
    "Lease",
    "abandon_attempts",
    "defer",
    "give_back",
    "new_lease_token",
    "release",
    "store_deferred",
]
