"""One process of the kill test, doing for a real handler what Lambda would: `python -m tests.emulator.roles ROLE`."""

import json
import os
import random
import sys
import time
import traceback
import uuid
from importlib import import_module

import boto3

from crux_cloud.testing._lambda.filters import Filter
from tests.emulator.killed_app import PARTS, app, note

WORKER_TIMEOUT = 3
# As in the template, a message must come back only after its lease and that lease's 5 s of grace.
VISIBILITY = WORKER_TIMEOUT + 6


class Context:
    function_name, function_version = "killed", "$LATEST"

    def __init__(self, seconds):
        self.aws_request_id = str(uuid.uuid4())
        self.deadline = int((time.time() + seconds) * 1000)

    def get_remaining_time_in_millis(self):
        return max(0, self.deadline - int(time.time() * 1000))


def succeeds(handler, event, context):
    try:
        result = handler(event, context)
    except Exception:
        note("errors", error=traceback.format_exc())
        return False
    return not (isinstance(result, dict) and result.get("batchItemFailures"))


def worker():
    handler, sqs = import_module("handlers.worker").handler, boto3.client("sqs")
    queue = {"QueueUrl": os.environ["CRUX_RUN_QUEUE_URL"]}
    while True:
        context = Context(WORKER_TIMEOUT)  # Before the receipt, so that no lease outlasts its message's visibility.
        messages = sqs.receive_message(**queue, VisibilityTimeout=VISIBILITY).get("Messages", [])
        for message in messages:
            note(f"worker-{os.getpid()}", run=json.loads(message["Body"])["run"], deadline=context.deadline)
            record = {
                "body": message["Body"],
                "messageId": message["MessageId"],
                "receiptHandle": message["ReceiptHandle"],
            }
            if succeeds(handler, {"Records": [record]}, context):
                sqs.delete_message(**queue, ReceiptHandle=message["ReceiptHandle"])
            note(f"worker-{os.getpid()}", run=None)
        if not messages:
            time.sleep(0.1)


def relay(filter_criteria):
    handler, streams = import_module("handlers.relay").handler, boto3.client("dynamodbstreams")
    wanted = Filter({"FilterCriteria": json.loads(filter_criteria)})
    arn = boto3.client("dynamodb").describe_table(TableName=os.environ["CRUX_TABLE"])["Table"]["LatestStreamArn"]
    (shard,) = streams.describe_stream(StreamArn=arn)["StreamDescription"]["Shards"]
    start = streams.get_shard_iterator(StreamArn=arn, ShardId=shard["ShardId"], ShardIteratorType="TRIM_HORIZON")
    iterator = start["ShardIterator"]
    while True:
        page = streams.get_records(ShardIterator=iterator, Limit=100)
        records = list(filter(wanted.passes, json.loads(json.dumps(page["Records"], default=str))))
        if not records or succeeds(handler, {"Records": records}, Context(60)):
            iterator = page["NextShardIterator"]
        time.sleep(0.1)


def sweeper():
    handler = import_module("handlers.sweeper").handler
    while True:
        succeeds(handler, {}, Context(55))
        time.sleep(2)


def emitter(seed, *jobs):
    """Each job's events in order, the jobs shuffled together, so that some come before their wait and some after."""
    chance = random.Random(seed)
    turns = [int(job) for job in jobs] * (1 + PARTS)
    chance.shuffle(turns)
    for at, job in enumerate(turns):
        if earlier := turns[:at].count(job):
            app.emit("job.part", {"job": job, "part": earlier - 1})
        else:
            app.emit("job.created", job)
        time.sleep(chance.uniform(0, 0.4))


if __name__ == "__main__":
    {role.__name__: role for role in (worker, relay, sweeper, emitter)}[sys.argv[1]](*sys.argv[2:])
