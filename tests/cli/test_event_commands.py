"""The commands that emit, tail, list and replay events."""

import json
from datetime import timedelta

import pytest
from pydantic import BaseModel

from crux_cloud._util.clock import current_clock, new_id
from tests.cli.stored_events import payloads


def numbered(count):
    return "".join(f'{{"id": {n}}}\n' for n in range(1, count + 1))


def test_each_bad_line_is_named_and_a_rerun_stores_nothing_twice(app, crux):
    class Row(BaseModel):
        id: int

    app.signal("e", Row)
    text = b'{"id": 1}\n\n{"id": \n{"id": "x"}\n{}\n{"id": 1e999}\n{"id": "\xe9"}\n{"id": "\\ud800"}\n{"id": 2}'
    command = "emit", "e", "--lines", "-", "--key-field", "id"
    told = crux(*command, input=text, exits=1)
    for cause in ("3: The line is not valid JSON", "5: There is no field 'id'", "not UTF-8", "2 stored"):
        assert cause in told
    again = crux(*command, "--json", input=text, exits=1)
    assert ([each["line"] for each in again["refused"]], again["duplicates"]) == ([3, 4, 5, 6, 7, 8], 2)
    assert payloads(app) == [{"id": 1}, {"id": 2}]


def test_files_from_windows_are_read_alike(app, crux):
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        crux("emit", "e", "--lines", "-", input='"é\u2028"\r\n \r\n2\r\n'.encode(encoding))
        crux("emit", "e", "--file", "-", input='[\r\n"é"]\r\n'.encode(encoding))
    assert payloads(app) == ["é\u2028", 2, ["é"]] * 3


def test_batches_keep_the_order_and_the_limits(app, cloud, crux):
    large = ['"' * 1_000_000] * 3
    text = numbered(101) + "".join(f"{json.dumps(each)}\n" for each in [*large, "x" * 5_300_000, "last"])
    with cloud.record() as requests:
        account = crux("emit", "e", "--lines", "-", "--json", input=text, exits=1)
    assert [(each["line"], each["code"]) for each in account["refused"]] == [(105, "too_large")]
    assert payloads(app) == [*({"id": n} for n in range(1, 102)), *large, "last"]
    assert all(len(request.params["Payload"]) < 6_000_000 for request in requests if request.operation == "Invoke")


@pytest.mark.parametrize("keyed", [[], ["--key-field", "id"]])
def test_an_outage_leaves_an_account_to_go_on_from(app, cloud, crux, keyed):
    def down_at_the_third(request, send):
        is_third = request.operation == "TransactWriteItems" and r"{\"id\":3}" in json.dumps(
            request.params, default=str
        )
        return request.fail("AccessDeniedException") if is_third else send()

    with cloud.intercept(down_at_the_third):
        told = crux("emit", "e", "--lines", "-", *keyed, input=numbered(5), exits=4)
    assert "2 stored" in told
    assert "Line 3 may or may not have been stored. No line after 3 was." in told
    crux("emit", "e", "--lines", "-", "--from-line", "3", *keyed, input=numbered(5))
    assert [payload["id"] for payload in payloads(app)] == [1, 2, 3, 4, 5]


def test_tail_prints_late_events_and_bursts_once(app, cloud, crux, monkeypatch):
    app.emit("e", "past")
    early = new_id()
    cloud.advance("5s")

    def script():
        for n in range(30):
            app.emit("e", n)
        yield
        with monkeypatch.context() as patch:
            patch.setattr(current_clock(), "new_id", lambda after: early)
            app.emit("e", "late")
        yield
        app.emit("new.name", "slow relay")
        records = cloud.take_records()
        cloud.skip("5m")
        yield
        cloud.invoke("relay", {"Records": records})
        yield
        yield
        app.emit("e", "last")
        yield

    steps = script()
    monkeypatch.setattr("crux_cloud.cli.operating._tail._pause", lambda: next(steps))
    lines = crux("events", "tail", "--limit", "33").splitlines()[1:]
    assert [json.loads(line.split("  ")[-1]) for line in lines] == [*range(30), "late", "slow relay", "last"]
    assert crux("events", "tail", "e", "--since", "1h", "--limit", "1", "--json")["payload"] == "past"


def test_events_are_listed_by_time_and_match_and_replayed_after_asking(app, cloud, crux, sleeps):
    seen = []
    app.workflow("w", on="e")(lambda step, event: step.run("s", seen.append, event.payload["n"]))
    for number in range(4):
        cloud.advance("1h")
        app.emit("e", {"n": number, "odd": number % 2})
    cloud.drain()
    since = f"{cloud.now - timedelta(minutes=150):%Y-%m-%dT%H:%M}"
    listed = crux("events", "list", "--since", since, "--until", "30m", "--match", '{"odd": 1}', "--json")
    assert [event["preview"] for event in listed["events"]] == ['{"n":1,"odd":1}']
    assert "JSON object" in crux("events", "list", "--match", "1", exits=2)
    assert "such as 2h" in crux("events", "list", "--since", "soon", exits=2)

    command = ["events", "replay", "e", "--to", "w", "--since", since]
    assert "It would touch events: 3." in crux(*command, input="n\n", exits=1)
    assert "Those that do: w" in crux(*command, "--to", "typo", exits=3)
    assert len(seen) == 4
    assert "Done: events: 3." in crux(*command, input="y\n")
    assert seen[4:] == [1, 2, 3]
