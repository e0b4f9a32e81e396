"""Every boto3 call stays in the cloud, where a test can watch it and interfere."""

import os
import select
import socket
import sys
from email.utils import parsedate_to_datetime

import boto3
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError, ReadTimeoutError

from crux_cloud._app import runtime_of
from crux_cloud._errors.refusals import ConfigError
from crux_cloud.testing import LocalCloud

KEY = {"pk": {"S": "a"}, "sk": {"S": "1"}}


def test_no_setting_or_earlier_client_leads_out_of_the_cloud(fake, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        session, config = boto3.Session(region_name="eu-west-1"), Config(read_timeout=1)
        db, s3 = (session.client(name, endpoint_url=url, config=config) for name in ("dynamodb", "s3"))
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_PROFILE", "production")
        before = dict(os.environ)
        with LocalCloud(fake) as cloud:
            db.put_item(TableName=cloud.table_name, Item=KEY)
            assert db.scan(TableName=cloud.table_name)["Items"] == [KEY]
            s3.put_object(Bucket=os.environ["CRUX_BUCKET"], Key="k", Body=b"v")
            assert boto3.client("s3").get_object(Bucket=cloud.bucket_name, Key="k")["Body"].read() == b"v"
            sqs = boto3.Session().client("sqs")
            queue = sqs.create_queue(QueueName="mine")["QueueUrl"]
            assert not sqs.receive_message(QueueUrl=queue, WaitTimeSeconds=20).get("Messages")
        assert dict(os.environ) == before
        assert select.select([server], [], [], 0)[0] == []


def test_each_cloud_starts_empty_with_cold_handlers(fake):
    for _ in range(2):
        fake.environments.clear()
        with LocalCloud(fake) as cloud:
            assert "Item" not in boto3.client("dynamodb").get_item(TableName=cloud.table_name, Key=KEY)
            boto3.client("dynamodb").put_item(TableName=cloud.table_name, Item=KEY)
            cloud.invoke("api", {})
            assert fake.environments["api"]["CRUX_TABLE"] == cloud.table_name
            with pytest.raises(ConfigError, match="Another"), LocalCloud(fake):
                pass
    assert runtime_of(fake).bus.location.table == "elsewhere"
    with pytest.raises(ConfigError, match="isn't open"):
        cloud.drain()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "moto", None)
    with pytest.raises(ConfigError, match=r"crux-cloud\[local\]"):
        from crux_cloud.testing import LocalCloud  # noqa: F401


def test_the_date_header_is_the_clouds(cloud, db):
    cloud.advance("3d")
    headers = db.get_item(TableName=cloud.table_name, Key=KEY)["ResponseMetadata"]["HTTPHeaders"]
    assert parsedate_to_datetime(headers["date"]) == cloud.now


def test_requests_know_their_function_and_interceptors_may_reenter(cloud, fake, db):
    def write_first(request, send):
        if request.function == "worker":
            db.put_item(TableName=cloud.table_name, Item=KEY)
        return send()

    fake.worker = lambda event, context: db.get_item(TableName=cloud.table_name, Key=KEY)["Item"]
    with cloud.intercept(write_first), cloud.record() as requests:
        assert cloud.invoke("worker", {}) == KEY
    assert [(r.operation, r.function) for r in requests] == [("GetItem", "worker"), ("PutItem", None)]
    assert requests[0].params["Key"] == KEY


@pytest.mark.parametrize("mode", ["legacy", "standard"])
def test_injected_faults_are_retried_as_the_client_is_configured(cloud, mode):
    def lose_the_answer(request, send):
        send()
        raise ReadTimeoutError(endpoint_url="local")

    config = Config(retries={"mode": mode, "total_max_attempts": 3})
    db, s3 = (boto3.client(name, config=config) for name in ("dynamodb", "s3"))
    for interceptor, raised, attempts in [
        (lose_the_answer, ReadTimeoutError, 3),
        (lambda request, send: request.fail("InternalServerError", status=500), ClientError, 3),
        (lambda request, send: request.fail("TransactionCanceledException"), ClientError, 1),
    ]:
        with cloud.intercept(interceptor), cloud.record() as requests:
            with pytest.raises(raised):
                db.put_item(TableName=cloud.table_name, Item=KEY)
            with pytest.raises(raised):
                s3.list_objects_v2(Bucket=cloud.bucket_name)
        assert len(requests) == 2 * attempts
    assert db.get_item(TableName=cloud.table_name, Key=KEY)["Item"] == KEY
