"""What `@app.source` can see of where an event comes from."""

from datetime import UTC, datetime

import pytest

from tests.ingest.samples import batch, bus_event, dynamodb, kinesis, s3, sns, sqs

ACCOUNT, TIME = "123456789012", datetime(2026, 1, 5, 9, tzinfo=UTC)


@pytest.fixture
def seen(app):
    seen = []
    app.source("**")(lambda event: seen.append(event) or event)
    return seen


@pytest.mark.parametrize("deliver", [lambda event: event, lambda event: batch(sqs(event))])
def test_two_schedules_can_be_told_apart(app, ingest, deliver):
    @app.source("aws.scheduler.*")
    def by_schedule(event):
        assert (event.account, event.region, event.time) == (ACCOUNT, "us-east-1", TIME)
        return {"name": f"tick.{event.resources[0].rpartition('/')[2]}"}

    for name in ("hourly", "daily"):
        arn = f"arn:aws:scheduler:us-east-1:{ACCOUNT}:schedule/default/{name}"
        ingest(deliver(bus_event("{}", name, "aws.scheduler", "Scheduled Event") | {"resources": [arn]}))
    assert ingest.stored == [("tick.hourly", {}), ("tick.daily", {})]


def test_json_text_is_json_and_other_text_is_text(ingest):
    ingest('{"name": "encoded.twice", "payload": "{}"}')
    ingest(bus_event("words", source="a", detail_type="b"))
    assert ingest.stored == [("encoded.twice", "{}"), ("a.b", "words")]


def test_each_source_says_where_and_when(ingest, seen):
    records = [sqs(1), sns(1), kinesis(1), dynamodb(), s3()]
    records[0]["attributes"] = {"SentTimestamp": str(int(TIME.timestamp() * 1000))}
    records[1]["Sns"] |= {"Timestamp": "2026-01-05T09:00:00.000Z", "MessageAttributes": {"tenant": {"Value": "a"}}}
    records[2]["kinesis"]["approximateArrivalTimestamp"] = TIME.timestamp()
    records[3]["dynamodb"]["ApproximateCreationDateTime"] = TIME.timestamp()
    records[4]["awsRegion"], records[4]["s3"]["bucket"]["arn"] = "us-east-1", "arn:aws:s3:::uploads"
    for record in records:
        ingest(batch(record))

    assert [event.resources[0].split(":")[2] for event in seen] == ["sqs", "sns", "kinesis", "dynamodb", "s3"]
    assert [(event.account, event.region, event.time) for event in seen] == [
        *[(ACCOUNT, "us-east-1", TIME)] * 4,
        (None, "us-east-1", TIME),
    ]
    assert seen[1].envelope["MessageAttributes"]["tenant"]["Value"] == "a"
    assert len(ingest.stored) == 5


def test_a_webhooks_source_sees_its_headers(app, cloud, seen):
    app.webhook("hook", scheme="github", secret_parameter="/webhooks/hook")
    cloud.webhook("hook", {}, type="push")
    assert seen[0].envelope["headers"]["x-github-event"] == "push"
