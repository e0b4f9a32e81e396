"""One worker's exclusive right to one run, and what the worker keeps track of while it lasts."""

from .batching import defer, store_deferred
from .lease import WORKER_DIED, Lease, new_lease_token
from .releasing import abandon_attempts, release

__all__ = ["WORKER_DIED", "Lease", "abandon_attempts", "defer", "new_lease_token", "release", "store_deferred"]
