"""Read back the events that a command has stored."""


def payloads(app, name="e"):
    return [event.payload for event in app.events.list(name)][::-1]
