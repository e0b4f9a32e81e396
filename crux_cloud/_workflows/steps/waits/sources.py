"""What one wait listens to, as the present code says."""

from __future__ import annotations

import marshal
from itertools import product
from typing import Any

from crux_cloud._errors import ConfigError
from crux_cloud._events import Consumers, Selector
from crux_cloud._store import StepRecord
from crux_cloud._workflows.journal import CallDigests, Source

MAX_SOURCES = 20
_WITHOUT_REFERENCES = 2  # In later versions of marshal's format, equal values may give different bytes.


class WaitSources:
    """A wait's sources. Its `match=` is applied only on demand, since a replay may pass thousands of ended waits."""

    def __init__(self, consumers: Consumers, sources: object, match: object) -> None:
        self.consumers = consumers
        self.unnarrowed = consumers.wait_selectors(sources)
        """The selectors without the wait's `match=`."""
        if len(self.unnarrowed) > MAX_SOURCES:
            raise ConfigError(f"A wait takes {MAX_SOURCES} sources at most, not {len(self.unnarrowed)}.")
        self.has_predicate = False
        self._written = []
        for selector in self.unnarrowed:
            self._written.append((selector.pattern.text, selector.match.conditions))
            self.has_predicate |= bool(selector.predicate)
        self._match = match
        self._selectors: list[Selector] | None = None

    @property
    def selectors(self) -> list[Selector]:
        if self._selectors is None:
            self._selectors = [self.consumers.narrowed(selector, self._match) for selector in self.unnarrowed]
        return self._selectors

    def channels(self) -> list[Source]:
        return list(dict.fromkeys((selector.pattern.text, selector.match) for selector in self.selectors))

    def digests(self) -> CallDigests:
        return CallDigests.of(sources=ascii(self._written), match=self._match)

    def as_bytes(self, name: str, step_number: int) -> bytes | None:
        """Spell out a call with these sources, far more quickly than `digests`. None unless all of it is plain data."""
        call: Any = (name, step_number, self.has_predicate, self._written, self._match)
        try:
            return marshal.dumps(call, _WITHOUT_REFERENCES)
        except ValueError:
            return None

    def overlap(self, record: StepRecord) -> bool:
        """Tell whether they still include what ended the record, if with a wider or a narrower match."""
        then = [(name, match) for name, match in record.read_sources() if record.event_name in (None, name)]
        now = self.channels()
        return not then or any(_is_wider_or_narrower(old, new) for old, new in product(then, now))


def _is_wider_or_narrower(one: Source, other: Source) -> bool:
    (name, match), (other_name, other_match) = one, other
    conditions, other_conditions = set(match.conditions), set(other_match.conditions)
    return name == other_name and (conditions <= other_conditions or other_conditions <= conditions)
