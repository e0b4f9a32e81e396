"""Users' values: inline when small, otherwise in S3, written before the item that names them."""

from __future__ import annotations

import contextlib
from typing import Any, TypeGuard

from crux_cloud.values import _clock
from crux_cloud.values._cache import Cache
from crux_cloud.values._errors import ConfigError, StoreError

from ._aws import call
from ._patience import Patience

INLINE_BYTES = 64 * 1024

# No JSON text starts with this.
_IN_S3 = "@"


class Values:
    def __init__(self, bucket: str | None) -> None:
        self.bucket = bucket
        self._recent: Cache[str] = Cache(16 * 1024 * 1024)

    def keep(self, text: str, inline: int = INLINE_BYTES) -> str:
        """What an item should hold in place of `text`."""
        body = text.encode()
        if len(body) <= inline:
            return text
        stored = f"{_IN_S3}values/{_clock.token()}"
        self._call("put_object", stored, Body=body)
        return stored

    @staticmethod
    def in_s3(stored: str | None) -> TypeGuard[str]:
        return stored is not None and stored.startswith(_IN_S3)

    def read(self, stored: str) -> str:
        if not self.in_s3(stored):
            return stored
        text = self._recent.get(stored)
        if text is None:
            text = self._call("get_object", stored)["Body"].decode()
            self._recent.put(stored, text, len(text))
        return text

    def delete(self, stored: str | None) -> None:
        if self.in_s3(stored):
            self._call("delete_object", stored)

    def discard(self, stored: str | None) -> None:
        """Remove a value that no item came to name. Failing to is not worth hiding the caller's outcome."""
        with contextlib.suppress(StoreError):
            self.delete(stored)

    def _call(self, operation: str, stored: str, **request: Any) -> dict[str, Any]:
        if not self.bucket:
            raise ConfigError(
                f"A value over {INLINE_BYTES:,} bytes needs the stack's bucket. Pass bucket= or stack= to "
                "App, or set CRUX_BUCKET."
            )
        request |= {"Bucket": self.bucket, "Key": stored.removeprefix(_IN_S3)}
        return call("s3", operation, request, patience=Patience(self.bucket))


class Placeholders(Values):
    def read(self, stored: str) -> str:
        return '"(a large value, kept in S3)"' if self.in_s3(stored) else stored
