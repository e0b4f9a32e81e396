"""A deterministic simulator around the real handlers.

Each invocation is a greenlet that gives way at every AWS request. One seeded source of chance picks who goes on,
and what goes wrong.
"""

from .simulator import Simulator

__all__ = ["Simulator"]
