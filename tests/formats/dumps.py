"""A table and its bucket as one JSON file, with an item a line."""

import base64
import json
import zlib
from pathlib import Path

import boto3

from tests.support import items


def save(cloud, path, facts):
    """`facts` is what a user would have kept outside the table: ids, receipts and keys."""
    s3 = boto3.client("s3")
    objects = {}
    for each in s3.list_objects_v2(Bucket=cloud.bucket_name).get("Contents", ()):
        body = s3.get_object(Bucket=cloud.bucket_name, Key=each["Key"])["Body"].read()
        objects[each["Key"]] = base64.b64encode(zlib.compress(body)).decode()
    rows = ",\n".join(map(_compact, sorted(items(cloud), key=lambda item: (item["pk"]["S"], item["sk"]["S"]))))
    rows = rows.replace(f"{Path(__file__).parents[2]}/", "")  # Tracebacks name files.
    with path.open("x") as file:
        file.write(f'{{"at":"{cloud.now.isoformat()}",\n"facts":{_compact(facts)},\n')
        file.write(f'"objects":{_compact(objects)},\n"items":[\n{rows}\n]}}\n')


def load(cloud, dump):
    """As a restored backup would be: with no stream records and no messages."""
    dynamodb, s3 = boto3.client("dynamodb"), boto3.client("s3")
    for item in dump["items"]:
        dynamodb.put_item(TableName=cloud.table_name, Item={name: _as_sent(value) for name, value in item.items()})
    for key, body in dump["objects"].items():
        s3.put_object(Bucket=cloud.bucket_name, Key=key, Body=zlib.decompress(base64.b64decode(body)))
    cloud.take_records()
    assert not cloud.take_messages()


def _as_sent(attribute):
    return {"B": base64.b64decode(attribute["B"])} if "B" in attribute else attribute


def _compact(value):
    return json.dumps(
        value, separators=(",", ":"), sort_keys=True, default=lambda binary: base64.b64encode(binary).decode()
    )
