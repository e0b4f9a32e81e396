"""The operations on API keys."""

from __future__ import annotations

from crux_cloud._errors import ConfigError, quote
from crux_cloud._http import create_key
from crux_cloud._store import ApiKeyRecord
from crux_cloud._util import tags_of, to_datetime
from crux_cloud.operations._results import KeyListing, KeySummary, NewKey

from .base import OperatorBase


class KeyOperations(OperatorBase):
    def create_key(
        self,
        name: str,
        patterns: list[str],
        grants: list[str] | None = None,
        read_only: bool = False,
        tags: dict[str, str] | None = None,
    ) -> NewKey:
        """Make an API key for the names that match `patterns`. With `tags`, it is confined to runs that have them."""
        is_for_dev = self._target.skip is not None
        key_id, key = create_key(
            self._store, name, patterns, grants or (), read_only=read_only, tags=tags, is_for_dev=is_for_dev
        )
        return {"id": key_id, "key": key}

    def keys(self) -> KeyListing:
        """List the API keys, without their secrets."""
        return {"keys": list(map(_summarize, self._store.api_keys.all()))}

    def revoke_key(self, id: str) -> KeySummary:
        """Revoke the API key with this id. It stops working at once."""
        key = next((key for key in self._store.api_keys.all() if key.id == id), None)
        if key is None:
            # Cut short, in case the key itself was given.
            raise ConfigError(f"There is no key with the id {quote(id[:16])}. See `crux keys list`.", code="not_found")
        self._store.api_keys.remove(key)
        return _summarize(key)


def _summarize(key: ApiKeyRecord) -> KeySummary:
    return {
        "id": key.id,
        "created": to_datetime(key.created_at).date().isoformat(),
        "grants": sorted(key.grants),
        "patterns": sorted(key.patterns),
        "tags": tags_of(key.confinement),
        "name": key.name,
    }
