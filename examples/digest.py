"""Mail each user one digest of their comments, and index a document once its edits have stopped."""

from pydantic import BaseModel

from crux_cloud import App, Batch, Debounce, Event, Step, current_attempt

app = App("digest")
mails: dict[str, tuple[str, list[str]]] = {}
index: dict[str, str] = {}


class Comment(BaseModel):
    user: str
    text: str


class Edit(BaseModel):
    document: str
    text: str


commented = app.signal("comment.added", Comment)
edited = app.signal("document.edited", Edit)


@app.step
def mail(user: str, texts: list[str]) -> None:
    mails[current_attempt().key] = (user, texts)  # As a mail service would, it takes each key once.


@app.workflow("digest", on=commented, batch=Batch(10, within="1h", key=lambda event: event.payload.user))
def digest(_step: Step, events: list[Event[Comment]]) -> None:
    mail(events[0].payload.user, [event.payload.text for event in events])


@app.workflow(
    "reindex",
    on=edited,
    debounce=Debounce("30s", key=lambda event: event.payload.document, max_wait="10m"),
    key=lambda event: event.payload.document,
    on_conflict="queue",  # So that a slow run can't overwrite a later one's work.
)
def reindex(step: Step, event: Event[Edit]) -> None:
    step.run("index", index.update, {event.payload.document: event.payload.text})


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't carry it.

    with LocalCloud(app) as cloud:
        for user, text in [("ada", "Nice"), ("bob", "Why?"), ("ada", "Thanks")]:
            commented.publish(Comment(user=user, text=text))
        for text in ("H", "Hel", "Hello"):
            edited.publish(Edit(document="readme", text=text))
            cloud.advance("5s")
        cloud.advance("1h")
        for user, texts in sorted(mails.values()):
            print(f"One mail to {user}: {texts}")
        print(f"3 edits, {len(list(app.runs.list('reindex')))} run: {index}")


if __name__ == "__main__":
    main()
