"""Users' values: inline when small, otherwise in S3, written before the item that names them."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple, TypeGuard

from crux_cloud._codec import digest
from crux_cloud._errors import ConfigError, StoreError
from crux_cloud._services import RetryBudget, call_aws
from crux_cloud._util import Cache, id_bound, new_token, now_millis, time_of

INLINE_BYTES = 64 * 1024

_IN_S3 = "@"
"""An item names an object by this prefix and the object's key. No JSON text starts with it."""

ERASED = "erased"
"""A reader gets this instead of a value that has been erased."""
ERASED_JSON = f'"{ERASED}"'

UNCAUSED_INPUTS = "inputs"
"""This is the owner of the input of a run that nothing caused."""


class StoredObject(NamedTuple):
    stored: str
    """This is the text by which an item names the object."""
    owner: str
    """The owner is empty for an object of release 0.1."""
    written_at: int


def owner_for_name(event_name: str) -> str:
    """Return the owner of the payload of an event that nothing caused."""
    return f"name-{digest(event_name)[:16]}"


class Values:
    def __init__(self, bucket: str | None) -> None:
        self.bucket = bucket
        self._recent: Cache[str] = Cache(16 * 1024 * 1024)

    def keep(self, text: str, owner: str, inline: int = INLINE_BYTES) -> str:
        """Return what an item should store for `text`: the text itself, or if it is large, the name of a new object.

        `owner` is the run or event that the text came of. By that, an erasure finds even an object that no item names.
        """
        body = text.encode()
        if len(body) <= inline:
            return text
        stored = f"{_IN_S3}values/{owner}/{id_bound(now_millis())}{new_token()}"
        self._call("put_object", stored, Body=body)
        return stored

    @staticmethod
    def in_s3(stored: str | None) -> TypeGuard[str]:
        return stored is not None and stored.startswith(_IN_S3)

    @staticmethod
    def owner_of(stored: str) -> str:
        return _stored_object(stored.removeprefix(_IN_S3)).owner

    def read(self, stored: str) -> str:
        if not self.in_s3(stored):
            return stored
        text = self._recent.get(stored)
        if text is None:
            text = self._fetch(stored)
            self._recent.put(stored, text, len(text))
        return text

    def read_once(self, stored: str) -> str:
        """Read a value that no replay needs again, and so leave the cache to those that are."""
        return self._fetch(stored) if self.in_s3(stored) else stored

    def delete(self, stored: str | None) -> None:
        if self.in_s3(stored):
            self._call("delete_object", stored)

    def discard(self, stored: str | None) -> None:
        """Remove a value that no item came to name. Failing to is not worth hiding the caller's outcome."""
        with contextlib.suppress(StoreError):
            self.delete(stored)

    def afresh(self) -> Values:
        """Return a reader with an empty cache, to which a missing object is an erased value."""
        return PartlyErased(self.bucket)

    def listed(self, after: str = "", owner: str = "") -> tuple[list[StoredObject], bool]:
        """List a page of the bucket's objects, or of one owner's, and say whether there are more."""
        prefix = f"values/{owner}/" if owner else "values/"
        request = {"Bucket": self.bucket, "Prefix": prefix, "MaxKeys": 200}
        if after:
            request["StartAfter"] = after.removeprefix(_IN_S3)
        reply = call_aws("s3", "list_objects_v2", request, budget=RetryBudget(self.bucket))
        objects = [_stored_object(each["Key"]) for each in reply.get("Contents", ())]
        return objects, bool(reply.get("IsTruncated"))

    def _fetch(self, stored: str) -> str:
        body: bytes = self._call("get_object", stored)["Body"]
        return body.decode()

    def _call(self, operation: str, stored: str, expected: tuple[str, ...] = (), **request: Any) -> dict[str, Any]:
        if not self.bucket:
            raise ConfigError(
                f"A value over {INLINE_BYTES:,} bytes needs the stack's bucket. Pass bucket= or stack= to "
                "App, or set CRUX_BUCKET."
            )
        request |= {"Bucket": self.bucket, "Key": stored.removeprefix(_IN_S3)}
        return call_aws("s3", operation, request, expected=expected, budget=RetryBudget(self.bucket))


def _stored_object(key: str) -> StoredObject:
    owner, _, name = key.removeprefix("values/").rpartition("/")
    return StoredObject(_IN_S3 + key, owner, time_of(name) if owner else 0)


class PartlyErased(Values):
    """Reads a missing object as erased. An erasure deletes an object before it rewrites the item that names it."""

    def _fetch(self, stored: str) -> str:
        # Only a caller that may list the bucket is told this, so the stack's roles may. "Denied" stays an error,
        # since the object may just as well be there.
        reply = self._call("get_object", stored, expected=("NoSuchKey",))
        return ERASED_JSON if "Error" in reply else reply["Body"].decode()


class Placeholders(Values):
    """Reads each value in S3 as a short note, without fetching it."""

    def afresh(self) -> Values:
        return self

    def read(self, stored: str) -> str:
        return '"(a large value, kept in S3)"' if self.in_s3(stored) else stored
