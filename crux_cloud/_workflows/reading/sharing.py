"""Shared links. A link's token has a run's id, when the link expires, and a signature of both by the run's secret.

It may also have digests of some tags, and then leads to no successor that lacks them.
"""

from __future__ import annotations

import hmac
import os
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from crux_cloud._errors import ConfigError, RunError
from crux_cloud._events import Bus
from crux_cloud._services import stack_output
from crux_cloud._store import RunRecord, short_digest
from crux_cloud._util import DAY, Duration, now_millis, to_millis

from .finding import find_run

_LONGEST = 30 * DAY
_TOKEN = re.compile(
    r"(?P<signed>(?P<run>[0-9a-f]{32})-(?P<expires>[0-9a-f]{12})(?P<tags>(?:[0-9a-f]{8}){0,10}))"
    r"(?P<signature>[0-9a-f]{32})"
)


class SharedLink(NamedTuple):
    run: RunRecord
    expires: int
    tag_digests: frozenset[str]

    def leads_to(self, run: RunRecord) -> bool:
        return self.tag_digests <= _digests_of(run.tags)


def _digests_of(tags: Mapping[str, str]) -> set[str]:
    return {short_digest(f"{name}={value}") for name, value in tags.items()}


def lifetime_of_link(expires: Duration) -> int:
    millis = to_millis(expires)
    if not 0 < millis <= _LONGEST:
        message = f"A link must last for some time, and for {_LONGEST // DAY} days at most."
        raise ConfigError(message, code="invalid_duration")
    return millis


def share_run(bus: Bus, run: RunRecord, expires: Duration, within: Mapping[str, str] | None = None) -> str:
    """Return a URL by which anyone can follow the run, and its successors with the tags `within`, until it expires."""
    lifetime = lifetime_of_link(expires)
    api_url = _api_url(bus)
    secret = bus.store.shares.secret_of(run, secrets.token_urlsafe(16))
    if secret is None:
        raise RunError(f"Run {run.id} has just been removed.", code="not_found", run_id=run.id)
    signed = f"{run.id}-{now_millis() + lifetime:012x}" + "".join(sorted(_digests_of(within or {})))
    return f"{api_url.rstrip('/')}/follow/{signed}{_signature(secret, signed)}"


def open_link(bus: Bus, token: str) -> SharedLink:
    """Return the link that has this token. No error has any part of the token."""
    parts = _TOKEN.fullmatch(token)
    run = find_run(bus, parts["run"]) if parts else None
    expected = _signature(run.share_secret, parts["signed"]) if parts and run and run.share_secret else None
    if not (parts and run and expected and hmac.compare_digest(expected, parts["signature"])):
        raise RunError("No run has this link. Check that it was copied whole.", code="not_found")
    expires = int(parts["expires"], 16)
    if expires <= now_millis():
        raise RunError("This link has expired. Ask for a new one.", code="link_expired")
    return SharedLink(run, expires, frozenset(re.findall(".{8}", parts["tags"])))


def _signature(secret: str, signed: str) -> str:
    return hmac.new(secret.encode(), signed.encode(), "sha256").hexdigest()[:32]


def _api_url(bus: Bus) -> str:
    if stack := bus.location.stack_to_look_up:
        return stack_output(stack, "ApiUrl")
    if url := os.environ.get("CRUX_API_URL"):
        return url
    raise ConfigError("A link needs the API's URL. Pass stack= to App, or set CRUX_API_URL to the output ApiUrl.")
