"""Users' values: inline when small, otherwise in S3, written before the item that names them."""

from __future__ import annotations

import contextlib
from typing import Any, TypeGuard

from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._services import RetryBudget, call_aws
from crux_cloud._util import Cache, new_token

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
        stored = f"{_IN_S3}values/{new_token()}"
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
        return call_aws("s3", operation, request, budget=RetryBudget(self.bucket))


class Placeholders(Values):
    def read(self, stored: str) -> str:
        return '"(a large value, kept in S3)"' if self.in_s3(stored) else stored
