"""Stream, queues, timers and the clock."""

import json
import time
from datetime import UTC, datetime, timedelta

import boto3
import pytest
from botocore.exceptions import ClientError

from crux_cloud._errors.base import CruxError
from crux_cloud.testing import LocalCloud

KEY = {"pk": "a", "sk": "1"}


def millis():
    return time.time_ns() // 1_000_000


def fail_all(event, context):
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in event["Records"]]}


@pytest.fixture
def send(queue_url):
    def send(body="{}", delay=0):
        boto3.client("sqs").send_message(QueueUrl=queue_url, MessageBody=body, DelaySeconds=delay)

    return send


def test_the_clock_moves_only_when_told_and_exactly(cloud):
    start = time.time_ns()
    assert start % 10**9 == 0
    for step in range(1, 1001):
        cloud.advance("1ms")
        assert time.time_ns() == start + step * 10**6
    assert cloud.now == datetime.now(UTC)


def test_one_record_for_each_change_that_passes_the_filters(cloud, table):
    for status in ("queued", "queued", "running", "waiting"):
        table.update_item(
            Key=KEY,
            UpdateExpression="SET kind = :k, #s = :s",
            ExpressionAttributeNames={"#s": "status"},
            ExpressionAttributeValues={":k": "run", ":s": status},
        )
    table.put_item(Item=KEY | {"kind": "run", "closing": "yes", "b": b"\xff"})
    table.put_item(Item=KEY | {"kind": "step"})
    table.delete_item(Key=KEY)
    records = cloud.take_records()
    assert [record["eventName"] for record in records] == ["INSERT", "MODIFY", "MODIFY"]
    assert records[1]["dynamodb"]["OldImage"]["status"] == {"S": "running"}
    assert records[2]["dynamodb"]["NewImage"]["b"] == {"B": "/w=="}
    assert cloud.take_records() == []


def test_drain_follows_the_templates_batch_sizes_in_order(cloud, fake, table, send):
    fake.relay = lambda event, context: send(str(len(event["Records"])))
    for number in range(150):
        table.put_item(Item={"pk": str(number), "sk": "1", "kind": "event"})
    assert fake.calls == []
    cloud.drain()
    bodies = [[r["body"] for r in event["Records"]] for name, event in fake.calls if name == "worker"]
    assert bodies == [["100"], ["50"]]
    assert "CRUX_SUBSCRIBER_QUEUE_URL" in fake.environments["relay"].keys() - fake.environments["worker"].keys()


def test_a_relay_that_raises_stops_the_drain_and_loses_nothing(cloud, fake, table):
    fake.relay = lambda event, context: 1 / 0
    table.put_item(Item=KEY | {"kind": "event"})
    with pytest.raises(ZeroDivisionError):
        cloud.drain()
    assert len(cloud.take_records()) == 1


def test_a_failed_run_message_raises_and_comes_back(cloud, fake, send):
    fake.worker = fail_all
    send()
    with pytest.raises(CruxError, match="worker failed"):
        cloud.drain()
    cloud.skip(299)
    assert cloud.take_messages() == []
    cloud.skip(1)
    assert cloud.take_messages()[0]["attributes"]["ApproximateReceiveCount"] == "2"


def test_a_function_may_retry_and_dead_letter_instead(fake, make_stack, monkeypatch, local_cloud, send):
    properties = "    Properties:\n      Handler: handlers.worker"
    worker = f"BuildMethod: makefile\n{properties}"
    root = make_stack(lambda text: text.replace(worker, f"LocalFailures: retry\n{properties}"))
    monkeypatch.setattr("crux_cloud._release.stack_root", lambda: root)
    cloud, fake.worker = local_cloud(fake), fail_all
    send("poison")
    cloud.advance("1d")
    assert (len(fake.calls), [record["body"] for record in cloud.dead_letters]) == (200, ["poison"])


def test_an_endless_loop_raises(fake, send):
    fake.worker = lambda event, context: send()
    with LocalCloud(fake, max_invocations=5) as cloud:
        send()
        with pytest.raises(CruxError, match="endless loop"):
            cloud.drain()


def test_a_delayed_message_arrives_at_its_own_time(cloud, fake, send):
    start, arrivals = millis(), []
    fake.worker = lambda event, context: arrivals.append(millis() - start)
    send(json.dumps({"at": start + 500}), delay=1)
    send(json.dumps({"at": 0}), delay=900)
    cloud.advance("1h")
    assert arrivals == [500, 900_000]


def test_the_sweeper_runs_only_when_an_entry_is_due_or_comes_within_its_reach(cloud, fake, table):
    start, sweeps, day = millis(), [], 86_400_000
    table.put_item(Item=KEY | {"due_shard": "0", "due_at": start + day})

    def sweeper(event, context):
        sweeps.append(millis() - start)
        if len(sweeps) == 1:
            table.put_item(Item=KEY | {"due_shard": "0", "due_at": start + 9 * day, "wake_at": start + 9 * day})
        elif len(sweeps) == 3:
            table.put_item(Item=KEY)

    fake.sweeper = sweeper
    cloud.advance("365d")
    assert sweeps == [day - 240_000, 9 * day - 240_000, 9 * day]


def test_an_item_that_stays_overdue_is_swept_ever_more_rarely(cloud, fake, table):
    table.put_item(Item=KEY | {"due_shard": "0", "due_at": millis()})
    cloud.advance("365d")
    assert 10 < len(fake.calls) < 30


def test_the_context_follows_the_clock(cloud, fake):
    def worker(event, context):
        cloud.skip(timedelta(seconds=100))
        return context.get_remaining_time_in_millis()

    fake.worker = worker
    assert cloud.invoke("worker", {}) == 200_000


def test_sqs_limits(cloud, send, queue_url):
    for body, delay in (("\x00", 0), ("", 0), ("x" * (2**20 + 1), 0), ("x", 901)):
        with pytest.raises(ClientError):
            send(body, delay)
    sqs = boto3.client("sqs")
    entries = [{"Id": str(n), "MessageBody": "x", "DelaySeconds": n * 901} for n in range(11)]
    with pytest.raises(ClientError, match="TooManyEntries"):
        sqs.send_message_batch(QueueUrl=queue_url, Entries=entries)
    reply = sqs.send_message_batch(QueueUrl=queue_url, Entries=entries[:2])
    assert (reply["Successful"][0]["Id"], reply["Failed"][0]["Id"]) == ("0", "1")
