"""One worker's exclusive right to one run, and what the worker keeps track of while it lasts."""

from .lease import WORKER_DIED, Lease, new_lease_token

__all__ = ["WORKER_DIED", "Lease", "new_lease_token"]
