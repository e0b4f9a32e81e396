"""One worker's exclusive right to one run, and what the worker keeps track of while it lasts."""

from .batching import defer, store_deferred, store_together
from .chunks import MAX_CHUNK_BYTES, AttemptStream
from .late_records import commit_record
from .lease import WORKER_DIED, Code, Lease, new_lease_token
from .releasing import abandon_attempts, give_back, release
from .resets import resets_owed

__all__ = [
    "MAX_CHUNK_BYTES",
    "WORKER_DIED",
    "AttemptStream",
    "Code",
    "Lease",
    "abandon_attempts",
    "commit_record",
    "defer",
    "give_back",
    "new_lease_token",
    "release",
    "resets_owed",
    "store_deferred",
    "store_together",
]
