"""Switching off one of the protocol's safeguards."""

from contextlib import contextmanager

from crux_cloud._util.safeguards import SWITCHED_OFF, Safeguard


@contextmanager
def without(name):
    SWITCHED_OFF.add(Safeguard(name))
    try:
        yield
    finally:
        SWITCHED_OFF.clear()
