"""How an erasure fails when it can't finish."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from crux_cloud._errors import RunError, StoreError


def incomplete_error(cause: str) -> RunError:
    return RunError(f"The erasure is incomplete. {cause} Mend that, then erase again.", code="erasure_incomplete")


@contextmanager
def failing_if_unreadable() -> Iterator[None]:
    """Fail the job at a fault that won't pass. Other runs wait for it to be mended, but an erasure has a caller."""
    try:
        yield
    except StoreError as error:
        if error.transient:
            raise
        raise incomplete_error(str(error)) from None
