"""How the engine gets out of a workflow's body. None of these is an `Exception`, so user code lets them pass."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TypeGuard

from crux_cloud._errors import CruxError, StoreError
from crux_cloud._store import Store
from crux_cloud._types import Failure
from crux_cloud._user_code import Interruption


class Unwind(Interruption):
    pass


class Suspend(Unwind):
    """This branch can go no further for now."""


class HasWork(Unwind):
    """A branch that was only being checked has something to do."""


class Restart(Unwind):
    """Branches were checked to find their work. The body starts again, so that none of their code runs twice."""


class Abort(Unwind):
    """The run fails, and the body has no say in it."""

    def __init__(self, failure: Failure, difference: str | None = None) -> None:
        self.failure = failure
        self._difference = difference

    @property
    def misfit(self) -> str | None:
        """Say in short what is wrong with the code, if it is at fault. Other code may get further."""
        failure = self.failure
        if not failure.is_bug:
            return None
        where = f"at step {failure.step!r}" if failure.step else "before it is through the recorded steps"
        return self._difference or f"it fails with {failure.cause_type or failure.code} {where}"


class Continue(Unwind):
    """The body has called `step.continue_as_new`."""

    def __init__(self, input: str) -> None:
        self.input = input


class LeaseLost(Unwind):
    """Another worker has the run, or it was ended once this one's time was up."""


class EngineFault(Unwind):
    """The engine's own store let the run down, so the run stalls and is tried again.

    A fault crosses users' code only in this form, so that it can neither be caught there nor be taken for theirs.
    """

    def __init__(self, error: CruxError) -> None:
        self.error = error


def is_fault(error: BaseException) -> TypeGuard[CruxError]:
    """Tell whether AWS has caused an error in the engine's own code, rather than what the user asked for."""
    return isinstance(error, StoreError) or (isinstance(error, CruxError) and error.transient)


def faults_as_the_engines(store: Store) -> ExitStack:
    """Turn the store's errors into `EngineFault`s, for admission. It runs where an error would fail the run."""

    def convert(_kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is not None and store.caused(error):
            raise EngineFault(error) from None

    stack = ExitStack()  # Not @contextmanager, which assigns to an exception: a user's may be frozen.
    stack.push(convert)
    return stack
