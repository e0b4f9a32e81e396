"""A stack's builds, and the runs that need them: listing, pruning, and checking new code against live runs."""

from .checking import check_live_runs
from .listing import list_builds, prune_builds

__all__ = ["check_live_runs", "list_builds", "prune_builds"]
