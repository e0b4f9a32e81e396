"""Finding all that an erasure has to judge: where it starts, and what came of that."""

from .following import Follower
from .readers import keep_reading, read_a_page
from .segments import Reading
from .waves import Search

__all__ = ["Follower", "Reading", "Search", "keep_reading", "read_a_page"]
