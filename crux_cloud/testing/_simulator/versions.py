"""Earlier versions of items, for reads that aren't up to date."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from crux_cloud.testing._account import Account, Change

from .scheduler import Scheduler

_LAG = 2000


class Version(NamedTuple):
    at: int
    table: str
    change: Change

    @property
    def item(self) -> tuple[str, str]:
        return self.table, identity(self.change.keys)


def identity(keys: dict[str, Any]) -> str:
    return repr(sorted(keys.items()))


class Versions:
    def __init__(self, account: Account, scheduler: Scheduler) -> None:
        self.recent: deque[Version] = deque(maxlen=30)
        self.captured: list[Version] = []
        self._account = account
        self._scheduler = scheduler
        self._watched: set[str] = set()

    def watch(self, table: str) -> None:
        def remember(change: Change) -> None:
            version = Version(self._scheduler.clock.now, table, change)
            self.recent.append(version)
            self.captured.append(version)

        if table not in self._watched:
            self._watched.add(table)
            self._account.dynamodb.watchers[table].append(remember)

    def lagging(self) -> list[Version]:
        """Some of the latest writes, which a replica may not have yet."""
        young = [version for version in self.recent if version.at > self._scheduler.clock.now - _LAG]
        return young[self._scheduler.chance.randrange(len(young)) :] if young else []

    @contextmanager
    def without(self, versions: Sequence[Version]) -> Iterator[None]:
        """Have the tables be as they were before these writes, which are the latest to their items."""
        dynamodb = self._account.dynamodb
        for version in reversed(versions):
            dynamodb.pretend(version.table, version.change.keys, version.change.old)
        try:
            yield
        finally:
            for version in versions:
                dynamodb.pretend(version.table, version.change.keys, version.change.new)
