"""How the engine unwinds a workflow's body. None of these is an `Exception`, so user code lets them pass."""

from __future__ import annotations

from crux_cloud.values._errors import CruxError
from crux_cloud.values._raised import Interruption
from crux_cloud.values._records import Failure


class Unwind(Interruption):
    def let_go(self) -> Unwind:
        """Drop the frames. They refer back to this, so a whole replay would stay in memory until a rare collection."""
        return self.with_traceback(None)


class Suspend(Unwind):
    """This branch can go no further for now."""


class HasWork(Unwind):
    """A branch that was only being replayed has something to do."""


class Restart(Unwind):
    """Branches were replayed only to find their work. The body starts again, so that none of their code runs twice."""


class Abort(Unwind):
    """The run fails, and the body has no say in it."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class LeaseLost(Unwind):
    """The run was cancelled, or another worker has it."""


class Stall(Unwind):
    """The store let the run down. It is no fault of the workflow's, so the run is tried again later."""

    def __init__(self, error: CruxError) -> None:
        self.error = error
