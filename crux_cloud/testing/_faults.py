"""What the simulator may do to an app."""

from dataclasses import dataclass, fields, replace
from typing import Self

from crux_cloud._errors import ConfigError


@dataclass(frozen=True, kw_only=True)
class Faults:
    """For `LocalCloud(app, faults=...)`: what the simulator makes go wrong, and how often.

    Each fault has a chance, from 0 to 1, on each request, record or message that it can befall.
    """

    seed: int = 0
    """It decides every chance. The same seed, app and test give the same run, request for request."""

    crash_before: float = 0.004
    """A function dies just before a request."""
    crash_after: float = 0.004
    """A function dies just after a request has been applied."""
    freeze: float = 0.002
    """A worker stops until its lease has run out, and then goes on beside the one that took over."""
    slow: float = 0.03
    """A request takes up to three seconds."""
    lost_answer: float = 0.03
    """A write is applied, and its caller gets a timeout or a 500."""
    late_write: float = 0.02
    """A write times out, and is applied up to ten seconds later."""
    conflict: float = 0.03
    """DynamoDB refuses a write because it collides with a transaction."""
    throttle: float = 0.02
    """AWS refuses a request because too many are being made."""
    server_error: float = 0.02
    """AWS answers with an error of its own."""
    partial_batch: float = 0.1
    """SQS fails some messages of a batch, or DynamoDB leaves some keys unprocessed."""
    short_page: float = 0.1
    """A query gives a shorter page than it could."""
    empty_page: float = 0.03
    """A query gives an empty page, although more follows."""
    half_transaction: float = 0.3
    """A transaction stays open for a while: queries see part of it, and writes to its items conflict."""
    stale_index: float = 0.2
    """A query of an index misses recent writes."""
    stale_read: float = 0.2
    """A read that didn't ask to be consistent misses recent writes."""
    duplicate: float = 0.1
    """A stream record or a message is delivered twice."""
    delay: float = 0.1
    """A stream record or a message is held for up to 30 seconds."""
    reorder: float = 0.3
    """Messages arrive out of order."""
    lost_record: float = 0.0
    """A stream record is never delivered. AWS doesn't lose these, and subscribers rely on that. Runs don't."""
    lost_message: float = 0.0
    """A message to the workers is never delivered. AWS doesn't lose these either."""
    clock_skew: float = 0.3
    """A host's clock is up to half a second off or, one time in five, up to an hour."""

    def __post_init__(self) -> None:
        for name in RATES:
            rate = getattr(self, name)
            if not isinstance(rate, int | float) or not 0 <= rate <= 1:
                raise ConfigError(f"The rate of {name} must be a number from 0 to 1, not {rate!r}.")

    @classmethod
    def only(cls, seed: int = 0, **rates: float) -> Self:
        """These faults and no others. With none, requests are still interleaved."""
        return replace(cls(seed=seed), **dict.fromkeys(RATES, 0) | rates)  # type: ignore[arg-type]


RATES = tuple(field.name for field in fields(Faults) if field.name != "seed")
