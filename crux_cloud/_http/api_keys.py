"""Who may do what over HTTPS."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from collections.abc import Collection, Mapping
from typing import NamedTuple

from crux_cloud._errors import ConfigError, CruxError, quote
from crux_cloud._store import ApiKeyRecord, Store
from crux_cloud._util import Pattern, Tags, check_label, check_tags, confinement_to, now_millis, tags_of

GRANTS = ("emit", "trigger", "runs", "machines")
READ = "read"
"""The only grant of a read-only key. It is a part of the grant `runs`."""
_DEV_ID = "00000000"
_KEY = re.compile(r"crux_(?P<id>[0-9a-f]{16})_[0-9a-f]{64}")


class Caller(NamedTuple):
    """Whoever has sent a request."""

    key: ApiKeyRecord | None
    """The caller's API key. It is None for an IAM identity, whose policy the gateway has already enforced."""

    @property
    def confinement(self) -> str | None:
        return self.key.confinement if self.key else None

    @property
    def tags(self) -> dict[str, str]:
        """Return the tags that a run must have for the caller to know of it."""
        return tags_of(self.confinement)

    @property
    def is_read_only(self) -> bool:
        return self.key is not None and self.key.grants == {READ}

    def may(self, grant: str, name: str | None = None) -> bool:
        """Return whether the caller has the grant and, if `name` is given, has it for that name."""
        if self.key is None:
            return True
        if grant not in self.key.grants and not (grant == READ and "runs" in self.key.grants):
            return False
        return name is None or any(Pattern(pattern).matches(name) for pattern in self.key.patterns)

    def require(self, grant: str, name: str | None = None) -> None:
        if not self.may(grant):
            if self.is_read_only:
                raise CruxError("This key is read-only: it can only read and follow runs.", code="forbidden")
            raise CruxError(f"This key lacks the grant {'runs' if grant == READ else grant!r}.", code="forbidden")
        if not self.may(grant, name):
            raise CruxError(f"This key's patterns don't cover {quote(name)}.", code="forbidden")


def create_key(
    store: Store,
    name: str,
    patterns: Collection[str],
    grants: Collection[str] = (),
    *,
    read_only: bool = False,
    tags: Tags | None = None,
    is_for_dev: bool = False,
) -> tuple[str, str]:
    """Store a new API key. Return its id and the key itself, which can't be had again."""
    if not patterns or not set(grants) <= set(GRANTS):
        raise ConfigError(f"A key needs at least one pattern, and its grants must be among: {', '.join(GRANTS)}.")
    confinement = None if tags is None else confinement_to(check_tags(tags))
    if tags is not None and not confinement:
        raise ConfigError("The tags are empty, so the key would reach every run. Give a tag, or leave tags out.")
    if read_only and grants:
        raise ConfigError("A read-only key can only read and follow runs, so it takes no grants.")
    if confinement and "machines" in grants:
        raise ConfigError(
            "A key with a tag can't have the grant 'machines', since a machine's instances have no tags. "
            "Let the key start a workflow that checks the instance's id and then sends to it."
        )
    key_id = _DEV_ID + secrets.token_hex(4) if is_for_dev else secrets.token_hex(8)
    key = f"crux_{key_id}_{secrets.token_hex(32)}"
    allowed = frozenset(Pattern(pattern).text for pattern in patterns)
    label = check_label(name, "Key name")
    granted = frozenset({READ} if read_only else {"emit", *grants})
    store.catalog.note("confining", tags_of(confinement))  # For erasures, which may come after the key is revoked.
    store.api_keys.add(
        ApiKeyRecord(key_id, label, _hash(key, confinement), now_millis(), allowed, granted, confinement)
    )
    return key_id, key


def key_in(headers: Mapping[str, str]) -> str:
    """Return the API key in a request's headers, whose names are in lower case, or else an empty text."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    return (bearer if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()


def was_made_for_dev(key: str) -> bool:
    """Return whether `crux dev` made the key. Its id says so, even after a restart has lost its record."""
    return key.startswith(f"crux_{_DEV_ID}")


def caller_with(store: Store, key: str) -> Caller:
    """Return the caller that has this API key. The key is read every time, so that a revocation applies at once."""
    well_formed = _KEY.fullmatch(key)
    record = store.api_keys.get(well_formed["id"]) if well_formed else None
    if record is None or not hmac.compare_digest(record.hash, _hash(key, record.confinement)):
        raise CruxError("The API key is unknown or revoked.", code="unauthorized")
    return Caller(record)


def _hash(key: str, confinement: str | None) -> str:
    """Hash a key with its confinement, so that to release 0.2, which would ignore that, it is an unknown key.

    A newer format would do that too, but would keep that release from listing or revoking any key.
    """
    return hashlib.sha256((key + (confinement or "")).encode()).hexdigest()  # 256 random bits need no slow hash.
