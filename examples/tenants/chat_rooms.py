"""A chat in which each room has one run, and each tenant sees only its own rooms, whatever they are called."""

from pydantic import BaseModel

from crux_cloud import App, Client, Event, Step, current_attempt

app = App("chat")


class Message(BaseModel):
    room: str
    text: str


said = app.signal("chat.said", Message)


def reply(history: list[str]) -> str:
    """It stands in for a model."""
    words = ["You", " said", f" {' and '.join(history)}."]
    for word in words:
        current_attempt().stream(word)
    return "".join(words)


@app.workflow("chat", on=said, key=lambda event: event.payload.room, tags=lambda event: {"room": event.payload.room})
def chat(step: Step, first: Event[Message]) -> list[str]:
    history: list[str] = []
    message: Event[Message] | None = first
    while message:
        history.append(message.payload.text)
        step.run("reply", reply, history)
        message = step.wait_for_event("next", said, match={"room": first.payload.room}, timeout="30m")
    return history


def replies(client: Client, run_id: str) -> list[str]:
    """Follow a room's run to its end, and put each reply together from its chunks."""
    texts: dict[str | None, str] = {}
    for update in client.runs.follow(run_id):
        if update.kind == "chunk":
            texts[update.step] = texts.get(update.step, "") + update.value
        elif update.kind == "reset":  # That attempt has failed, and the next starts afresh.
            texts.pop(update.step, None)
    return list(texts.values())


def main() -> None:
    from crux_cloud.testing import LocalCloud  # A deployed function doesn't have it.

    with LocalCloud(app, parameters={"Auth": "ApiKey"}) as cloud:
        acme, globex = (
            cloud.client(api_key=cloud.create_key("chat", "chat.said", grants=["runs"], tags={"tenant": tenant}))
            for tenant in ("acme", "globex")
        )
        (acmes_lobby,) = acme.emit("chat.said", {"room": "lobby", "text": "hello"}).run_ids
        (globexs_lobby,) = globex.emit("chat.said", {"room": "lobby", "text": "a secret"}).run_ids
        cloud.advance("1m")
        acme.emit("chat.said", {"room": "lobby", "text": "goodbye"})
        cloud.advance("1h")
        print("In acme's lobby:", replies(acme, acmes_lobby))
        print("In globex's lobby:", replies(globex, globexs_lobby))
        print("What acme gets for globex's run:", acme.runs.get(globexs_lobby))


if __name__ == "__main__":
    main()
