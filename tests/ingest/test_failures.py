import json
import logging
import traceback

import boto3
import pytest

from crux_cloud import CruxError, RetryAfterError
from tests.ingest.samples import batch, bus_event, dynamodb, kinesis, notification, s3, sns, sqs
from tests.support import failing, items

RECORDS = {
    "kinesis": lambda word, id: kinesis(word, id),
    "dynamodb": lambda word, id: dynamodb(id, NewImage={"word": {"S": word}}),
    "sns": lambda word, id: sns(word, id),
    "s3": lambda word, id: s3(word, sequencer=id),
}
each_source = pytest.mark.parametrize("make", RECORDS.values(), ids=RECORDS)


@pytest.fixture
def mend(app):
    """Until it is called, a source function raises on any payload that mentions "bad"."""
    mended = []

    @app.source("**")
    def check(event):
        if "bad" in json.dumps(event.payload) and not mended:
            raise ValueError(event.payload)
        return event

    return lambda: mended.append(True)


def outage(cloud, operation="TransactWriteItems"):
    return failing(cloud, operation, lambda request, _: request.fail("ThrottlingException"), times=10**6)


def reported(answer):
    return [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]


@pytest.mark.parametrize(
    ("queue", "failed", "stored"), [("jobs", ["A1"], ["B1", "A2", "B2"]), ("jobs.fifo", ["A1", "A2"], ["B1", "B2"])]
)
def test_a_fifo_failure_holds_back_only_its_group(ingest, mend, queue, failed, stored):
    records = [sqs("bad" if id == "A1" else id, id, queue, group=id[0]) for id in ("A1", "B1", "A2", "B2")]
    assert reported(ingest(batch(*records))) == failed
    assert [payload for _, payload in ingest.stored] == stored
    assert reported(ingest(batch(records[0]))) == ["A1"]
    assert ingest.take_dead_letters() == []


def test_a_bad_event_in_a_message_does_not_hold_back_the_next(ingest, mend):
    message = sqs(notification(batch(s3("bad", sequencer="1"), s3("good", sequencer="2"))))
    assert reported(ingest(batch(message))) == ["m1"]
    mend()
    assert reported(ingest(batch(message))) == []
    assert [payload["key"] for _, payload in ingest.stored] == ["good", "bad"]


@each_source
def test_a_bad_record_is_set_aside_and_can_be_moved_back(ingest, mend, make):
    event = batch(make("one", "1"), make("bad", "2"), make("three", "3"))
    assert reported(ingest(event)) == []
    assert len(ingest.stored) == 2
    (letter,) = ingest.take_dead_letters()
    assert json.loads(letter)["crux_dead_letter"]["error"] == "ValueError"
    mend()
    ingest.send(letter)
    assert "bad" in str(ingest.stored[2]) and ingest.stored[2][0] == ingest.stored[0][0]
    ingest.send(letter)
    ingest(event)
    assert len(ingest.stored) == 3


@pytest.mark.parametrize(
    "event", [bus_event("bad"), {"name": "com.shop.order-placed", "payload": "bad", "idempotency_key": "k"}]
)
def test_a_bad_invocation_can_be_moved_back(ingest, mend, event):
    assert ingest(event)["dead_letter"]
    mend()
    ingest.send(*ingest.take_dead_letters())
    assert ingest(event)["duplicate"]
    assert ingest.stored == [("com.shop.order-placed", "bad")]


@pytest.mark.parametrize("data", ["bad" * 400_000, "bad\uffff"], ids=["too large", "forbidden character"])
def test_a_record_that_sqs_would_refuse_can_be_moved_back(ingest, mend, data):
    ingest(batch(kinesis(data)))
    ingest(batch(sns(data)))
    mend()
    for letter in ingest.take_dead_letters():
        ingest.send(letter)
    assert ingest.stored == [("kinesis.clicks", data), ("sns.news", data)]


def test_a_large_dead_letters_object_goes_once_its_event_is_stored(ingest, cloud, mend):
    def objects_of_letters():
        listed = boto3.client("s3").list_objects_v2(Bucket=cloud.bucket_name, Prefix="values/dead-letters/")
        return listed["KeyCount"]

    ingest(batch(kinesis("bad" * 400_000)))
    (letter,) = ingest.take_dead_letters()
    ingest.send(letter)
    assert (objects_of_letters(), ingest.stored) == (1, [])

    mend()
    ingest.send(letter)
    cloud.advance("1d")  # The first message comes again, after the object has gone.
    assert (objects_of_letters(), len(ingest.stored), ingest.take_dead_letters()) == (0, 1, [])


def test_a_forged_dead_letter_can_neither_read_nor_remove_another_object(app, ingest, cloud):
    receipt = app.emit("large", payload := {"name": "inner", "payload": "x" * 70_000})
    (stored,) = (item["payload"]["S"] for item in items(cloud, "event"))
    ingest.send({"crux_dead_letter": {"stored": stored}})
    ingest.send({"crux_dead_letter": {"stored": stored, "event": {"name": "own"}}})
    assert [name for name, _ in ingest.stored] == ["large", "own"]
    assert boto3.client("s3").head_object(Bucket=cloud.bucket_name, Key=stored[1:])
    assert app.events.get(receipt.id).payload == payload


@pytest.mark.parametrize(
    "event",
    [
        {"name": "not a name"},
        {"name": "a", "idempotencyKey": "k"},
        {"name": "a", "idempotency_key": 7},
        bus_event({}, source="crux.run"),
        batch(),
        batch({"eventSource": "aws:kinesis"}),
        batch(dynamodb(NewImage={"a": {"X": "1"}})),
        batch(s3("%FF", sequencer="1")),
        batch(sns("[" * 100 + "]" * 100)),
        batch(sns("1e999")),
        ["a"],
        None,
    ],
)
def test_what_can_never_be_stored_stays_a_dead_letter(cloud, ingest, event):
    ingest(event)
    (letter,) = ingest.take_dead_letters()
    assert json.loads(letter)["crux_dead_letter"]["event"] == event
    ingest.send(letter)
    cloud.advance("1h")
    assert [message["body"] for message in cloud.dead_letters] == [letter]
    assert ingest.stored == []


def test_a_signals_schema_is_enforced(app, ingest):
    app.signal("count", int)
    answer = ingest({"name": "count", "payload": "many"})
    assert (answer["dead_letter"], answer["code"]) == (True, "invalid_payload")


@pytest.mark.parametrize(
    "event",
    [
        batch(sns("a", "1"), sns("b", "2")),
        batch(s3(sequencer="1")),
        bus_event({}),
        {"name": "report.due", "idempotency_key": "k"},
    ],
)
def test_lambdas_own_dead_letter_is_ingested_as_the_invocation_would_be(ingest, event):
    ingest.send(event)
    stored = list(ingest.stored)
    ingest(event)
    assert ingest.stored == stored and len(stored) == len(event.get("Records", [event]))


def test_a_redriven_message_repeats_nothing_under_its_new_id(cloud, ingest, mend):
    ingest.send(notification(batch(s3("good", sequencer="1"), s3("bad", sequencer="2"))))
    cloud.advance("1h")
    (message,) = cloud.dead_letters
    mend()
    ingest.send(message["body"])
    assert [payload["key"] for _, payload in ingest.stored] == ["good", "bad"]


@each_source
def test_an_outage_fails_the_invocation_and_dead_letters_nothing(cloud, ingest, make):
    event = batch(make("one", "1"), make("two", "2"))
    with outage(cloud), pytest.raises(CruxError, match="unavailable"):
        ingest(event)
    assert ingest.take_dead_letters() == []
    ingest(event)
    assert len(ingest.stored) == 2


def test_a_message_outlasts_an_outage(cloud, ingest):
    with outage(cloud):
        ingest.send({"name": "ping"})
    cloud.advance("10m")
    assert ingest.stored == [("ping", None)]


def test_a_stream_stops_where_a_source_asks_for_a_retry(app, ingest):
    busy = ["two"]

    @app.source("kinesis.*")
    def look_up(event):
        if event.payload in busy:
            raise RetryAfterError("1s", busy.pop())
        return event

    event = batch(kinesis("one", "1"), kinesis("two", "2"), kinesis("three", "3"))
    with pytest.raises(CruxError, match="RetryAfterError"):
        ingest(event)
    ingest(event)
    assert [payload for _, payload in ingest.stored] == ["one", "two", "three"]


def test_a_record_that_cannot_be_set_aside_fails_the_batch(cloud, ingest, mend):
    with outage(cloud, "SendMessage"), pytest.raises(CruxError):
        ingest(batch(kinesis("bad")))


def test_payloads_and_keys_stay_out_of_logs_and_errors(cloud, ingest, mend, caplog):
    secret = "bad-" + "hunter2"
    event = {"name": "a", "payload": secret, "idempotency_key": secret}
    with caplog.at_level(logging.DEBUG, "crux_cloud"), caplog.at_level(logging.DEBUG, "aws_lambda_powertools"):
        said = [ingest(event), ingest(batch(sqs(secret))), ingest(batch(kinesis(secret)))]
        with outage(cloud, "SendMessage"), pytest.raises(CruxError) as unsent:
            ingest(event)
        mend()
        with outage(cloud), pytest.raises(CruxError) as unstored:
            ingest(event)
    said += [traceback.format_exception(raised.value) for raised in (unsent, unstored)]
    assert "ValueError" in str([vars(record) for record in caplog.records])
    assert secret not in str([said, [vars(record) for record in caplog.records]])
