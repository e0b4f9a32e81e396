"""The writes that reserve a start under a rate, by moving the `next_start` in its wait queue's header."""

from __future__ import annotations

from crux_cloud._store.dynamodb import EXISTS, Table, assign, update

from .headers import QueueHeader


class RateWrites:
    """Each write returns the header as it then stands, whether or not the write was refused."""

    _table: Table

    def set_next_start(self, read: QueueHeader, next_start: int, interval: int, by: str) -> QueueHeader | None:
        """Set `next_start`, unless another start has been reserved since the header was read."""
        is_unchanged = "#next_start = :read" if read.next_start else f"{EXISTS} AND attribute_not_exists(#next_start)"
        fields = {"next_start": next_start, "interval": interval, "reserved_by": by}
        write = assign(read.item_key, fields, is_unchanged, read=read.next_start)
        return self._table.apply_and_read(write, QueueHeader, "ALL_NEW")

    def add_start(self, read: QueueHeader, earliest: int, latest: int, by: str) -> QueueHeader | None:
        """Reserve the next start, if that is between `earliest` and `latest`. Many callers can do so at once."""
        change = "SET #next_start = #next_start + :interval, #reserved_by = :by"
        has_same_rate = "#interval = :interval"
        is_in_range = "#next_start BETWEEN :earliest AND :latest"
        when = f"{has_same_rate} AND {is_in_range}"
        write = update(read.item_key, change, when, interval=read.interval, by=by, earliest=earliest, latest=latest)
        return self._table.apply_and_read(write, QueueHeader, "ALL_NEW")
