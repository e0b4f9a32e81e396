"""How a checker says that a promise is broken, and what it allows for."""

from datetime import timedelta

# Two hosts, each of which may stay two seconds off after correcting its clock.
SKEW = timedelta(seconds=5)
PROMPT = timedelta(minutes=5)


class ViolationError(AssertionError):
    pass


def require(condition, promise, *details):
    if not condition:
        raise ViolationError(f"{promise}: {' '.join(map(str, details))}")
