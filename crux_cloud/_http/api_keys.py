"""Who may do what over HTTPS."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from collections.abc import Collection
from typing import NamedTuple

from crux_cloud._errors import ConfigError, CruxError, quote
from crux_cloud._store import ApiKeyRecord, Store
from crux_cloud._util import Pattern, check_label, now_millis

GRANTS = ("emit", "trigger", "runs", "machines")
_KEY = re.compile(r"crux_(?P<id>[0-9a-f]{16})_[0-9a-f]{64}")


class Caller(NamedTuple):
    """Whoever has sent a request."""

    key: ApiKeyRecord | None
    """The caller's API key. It is None for an IAM identity, whose policy the gateway has already enforced."""

    def may(self, grant: str, name: str | None = None) -> bool:
        """Return whether the caller has the grant and, if `name` is given, has it for that name."""
        if self.key is None:
            return True
        if grant not in self.key.grants:
            return False
        return name is None or any(Pattern(pattern).matches(name) for pattern in self.key.patterns)

    def require(self, grant: str, name: str | None = None) -> None:
        if not self.may(grant):
            raise CruxError(f"This key lacks the grant {grant!r}.", code="forbidden")
        if not self.may(grant, name):
            raise CruxError(f"This key's patterns don't cover {quote(name)}.", code="forbidden")


def create_key(store: Store, name: str, patterns: Collection[str], grants: Collection[str] = ()) -> tuple[str, str]:
    """Store a new API key. Return its id and the key itself, which can't be had again."""
    if not patterns or not set(grants) <= set(GRANTS):
        raise ConfigError(f"A key needs at least one pattern, and its grants must be among: {', '.join(GRANTS)}.")
    key_id = secrets.token_hex(8)
    key = f"crux_{key_id}_{secrets.token_hex(32)}"
    allowed = frozenset(Pattern(pattern).text for pattern in patterns)
    label = check_label(name, "Key name")
    store.api_keys.add(ApiKeyRecord(key_id, label, _hash(key), now_millis(), allowed, frozenset({"emit", *grants})))
    return key_id, key


def caller_with(store: Store, key: str) -> Caller:
    """Return the caller that has this API key. The key is read every time, so that a revocation applies at once."""
    well_formed = _KEY.fullmatch(key)
    record = store.api_keys.get(well_formed["id"]) if well_formed else None
    if record is None or not hmac.compare_digest(record.hash, _hash(key)):
        raise CruxError("The API key is unknown or revoked.", code="unauthorized")
    return Caller(record)


def _hash(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()  # 256 random bits need no slow hash.
