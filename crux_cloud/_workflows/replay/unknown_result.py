"""What a look ahead gives the body for a step that the run has never had.

A made-up value could lead the body where it won't really go. So the body may keep this one and pass it on, but the look
ends as soon as the body asks anything of it.
"""

from __future__ import annotations

from typing import NoReturn

from crux_cloud._workflows.unwinding import HasWork


class ResultIsUnknown(Exception):
    """It ends a step's plan, whose driver then gives the body an `UnknownResult`."""


class UnknownResult:
    """Any use that isn't listed here raises `TypeError`, which ends the look too."""

    def _end_the_look(self, *_: object) -> NoReturn:
        raise HasWork

    __bool__ = __eq__ = __hash__ = __str__ = __format__ = __getattr__ = __getitem__ = __iter__ = _end_the_look
