"""A question's item, in its run's partition: the only item that has its answer and its heartbeats."""

from __future__ import annotations

from typing import ClassVar

from crux_cloud._codec import digest
from crux_cloud._store.dynamodb import (
    EXISTS,
    ItemKey,
    Record,
    Table,
    Write,
    assign,
    put,
    stored_as,
    to_stored,
)

_LONGEST_SCHEMA = 16_000


class QuestionRecord(Record):
    """A question. Its item is found by the hash of the token's secret, so reading it checks the token."""

    kind: ClassVar[str] = "question"

    run: str = stored_as("run")
    secret_hash: str = stored_as("secret_hash")
    position: str = stored_as("position")
    is_typed: bool = stored_as("typed", absent=False)
    schema: str | None = stored_as("schema", absent=None)
    """This JSON Schema of a typed answer is only for an operator's form. The workflow's code does the checking."""
    heartbeat_at: int = stored_as("heartbeat_at", absent=0)
    answered: str | None = stored_as("answered", absent=None)
    """The answer was given at this stamp."""
    answered_by: str | None = stored_as("answered_by", absent=None)
    """This run, or a subscriber of this event, gave the answer."""
    value: str | None = stored_as("value", absent=None)
    error: str | None = stored_as("error", absent=None)
    digests: frozenset[str] = stored_as("digests", absent=frozenset())
    """Another answer is a duplicate if it shares one of these."""
    is_withdrawn: bool = stored_as("withdrawn", absent=False)
    """A repair has taken back the step that asked it."""

    @property
    def item_key(self) -> ItemKey:
        return _question_key(self.run, self.secret_hash)


def _question_key(run_id: str, secret_hash: str) -> ItemKey:
    return (f"run#{run_id}", f"q#{secret_hash}")


class Questions:
    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, run_id: str, secret: str) -> QuestionRecord | None:
        return self._table.load(QuestionRecord, _question_key(run_id, digest(secret)))

    def ask(self, run_id: str, secret: str, position: str, *, is_typed: bool, schema: str | None = None) -> Write:
        kept = schema if schema and len(schema) <= _LONGEST_SCHEMA else None
        return put(QuestionRecord(run_id, digest(secret), position, is_typed, kept).to_item())

    def answer(self, answered: QuestionRecord) -> Write:
        """Store an answer, unless the question has one already or has been withdrawn."""
        fields = to_stored(answered, "answered", "answered_by", "value", "error", "digests")
        is_open = "attribute_not_exists(#answered) AND attribute_not_exists(#withdrawn)"
        return assign(answered.item_key, fields, f"{EXISTS} AND {is_open}")

    def withdraw(self, run_id: str, secret: str) -> Write:
        return assign(_question_key(run_id, digest(secret)), {"withdrawn": True}, EXISTS)

    def beat(self, question: QuestionRecord, now: int) -> Write:
        """Store the time of a heartbeat, unless a later one is stored already."""
        is_later = "(attribute_not_exists(#heartbeat_at) OR #heartbeat_at < :now)"
        return assign(question.item_key, {"heartbeat_at": now}, f"{EXISTS} AND {is_later}", now=now)
