"""What a cloud needs of whatever keeps its data: moto in this process, or an outside emulator."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import RLock
from typing import Any, Protocol

from crux_cloud._project import Json
from crux_cloud.testing._cloudformation import Resource

from ._moto import Change, Feeding


class Backend(Protocol):
    lock: RLock
    watchers: defaultdict[str, list[Callable[[Change], None]]]
    """By table name. They are called with the lock held."""
    fed: dict[str, Feeding]
    """By URL, the queues that feed a function."""

    def opened(self) -> AbstractContextManager[None]:
        """The stack's resources exist inside."""

    def direct(self, service: str, operation: str, params: Json) -> Callable[[Json], Json] | None:
        """What answers this request without HTTP, if anything does. Call it with the lock held."""

    def serving(self, service: str, operation: str, params: Json) -> AbstractContextManager[Json]:
        """Surround any other request. Gives the parameters to send."""

    def http(self, prefix: str, request: Any) -> Any:
        """Answer a request that botocore has serialized."""

    def collect(self) -> bool:
        """Bring waiting changes to the watchers, and messages to the fed queues. Whether there were any."""

    def dead_letter(self, queue: Resource, record: Json) -> None:
        """Put a message that was given up on in `queue`."""

    def messages(self, queue: Resource) -> list[Json]:
        """What a queue holds, as Lambda records. They stay in it."""
