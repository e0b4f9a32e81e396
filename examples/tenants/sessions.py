"""Give each step a transaction in its tenant's database, and report each failed attempt to Sentry under that tenant."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from contextvars import ContextVar
from pathlib import Path
from tempfile import TemporaryDirectory

import sentry_sdk
from sentry_sdk.envelope import Envelope
from sentry_sdk.transport import Transport

from crux_cloud import App, Attempt, Step, current_attempt

app = App("ledger")
databases = TemporaryDirectory()
session: ContextVar[sqlite3.Connection] = ContextVar("session")


def connect(tenant: str) -> sqlite3.Connection:
    file = Path(databases.name, tenant.encode().hex())  # A tag may have any text, such as "../".
    connection = sqlite3.connect(file)
    connection.execute("CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, cents)")
    return connection


@app.middleware  # It is declared first, so it also reports a commit that fails.
def report_to_sentry(attempt: Attempt) -> Iterator[None]:
    with sentry_sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()  # The process's own may be from another tenant's run.
        scope.set_tags({**attempt.tags, "workflow": attempt.workflow, "step": attempt.name})
        scope.set_context("attempt", {"run_id": attempt.run_id, "number": attempt.number})
        try:
            yield
        except Exception:
            sentry_sdk.capture_exception()
            sentry_sdk.flush(timeout=2)  # Lambda freezes the process once it has no work.
            raise


@app.middleware
def tenant_session(attempt: Attempt) -> Iterator[None]:
    if "tenant" not in attempt.tags:  # Such work has no session, so it can't reach any tenant's data.
        yield
        return
    with closing(connect(attempt.tags["tenant"])) as connection, connection:  # It commits, or else rolls back.
        session.set(connection)
        yield


@app.step(retries=1)
def book(cents: int) -> None:
    sentry_sdk.add_breadcrumb(message=f"Booking {cents}")
    session.get().execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (current_attempt().key, cents))
    if cents < 0:
        raise ValueError("An amount can't be negative.")


@app.workflow("import")
def import_entries(_step: Step, amounts: list[int]) -> None:
    for cents in amounts:
        book(cents)


def entries_of(tenant: str) -> list[int]:
    with closing(connect(tenant)) as connection:
        return [cents for (cents,) in connection.execute("SELECT cents FROM entries ORDER BY rowid")]


class Inbox(Transport):
    """Keeps what would be sent to Sentry."""

    def __init__(self) -> None:
        super().__init__()
        self.envelopes: list[Envelope] = []

    def capture_envelope(self, envelope: Envelope) -> None:
        self.envelopes.append(envelope)


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    inbox = Inbox()
    sentry_sdk.init(transport=inbox, default_integrations=False, data_collection={"stack_frame_variables": False})
    with databases, LocalCloud(app) as cloud:
        import_entries.trigger([100, 250], tags={"tenant": "acme"})
        import_entries.trigger([70, -5], tags={"tenant": "globex"})
        cloud.advance("1m")
        for tenant in ("acme", "globex"):
            print(f"In the database of {tenant}: {entries_of(tenant)}")
    for event in filter(None, (envelope.get_event() for envelope in inbox.envelopes)):
        print(f"In Sentry: {event['exception']['values'][0]['type']} {event['tags']}")


if __name__ == "__main__":
    main()
