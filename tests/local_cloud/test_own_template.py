"""A project's crux.yaml, dead-letter queues, and what moto's services deliver."""

import json
import os

import boto3
import pytest

from crux_cloud import ConfigError
from crux_cloud._project import ACCOUNT, REGION
from crux_cloud.testing import LocalCloud

ADDITIONS = """
  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      TableName: !Sub ["${Prefix}-orders", {Prefix: my}]
      AttributeDefinitions: [{AttributeName: id, AttributeType: S}]
      KeySchema: [{AttributeName: id, KeyType: HASH}]
      SSESpecification: {SSEEnabled: true, KMSMasterKeyId: !ImportValue key}
  Simple:
    Type: AWS::Serverless::SimpleTable
  Jobs:
    Type: AWS::SQS::Queue
    Properties: {FifoQueue: true}
  Uploads:
    Type: AWS::S3::Bucket
  Database:
    Type: AWS::RDS::DBInstance
    Properties:
      AvailabilityZone: !Select [0, !GetAZs ""]
  Resizer:
    Type: AWS::Serverless::Function
    Properties:
      PackageType: Image
      Events:
        Hourly: {Type: Schedule, Properties: {Schedule: rate(1 hour)}}
  Fn::ForEach::Topics: [Name, [A, B], {"Topic${Name}": {Type: AWS::SNS::Topic}}]
"""
VARIABLES = """
        ORDERS: !Ref Orders
        SIMPLE: !Ref Simple
        JOBS: !Ref Jobs
        UPLOADS: !Ref Uploads
        DEBUG: true
        IMPORTED: !ImportValue other
        SECRET: "{{resolve:ssm:/secret}}"
        DATABASE: !GetAtt Database.Endpoint.Address
"""
OWN = f"""
Globals:
  Function:
    Environment:
      Variables:{VARIABLES}
Resources:{ADDITIONS}
  AppAccess:
    Properties:
      PolicyDocument:
        Statement:
          - {{Effect: Allow, Action: ["dynamodb:PutItem", "s3:PutObject", "sqs:SendMessage"], Resource: "*"}}
"""


@pytest.fixture
def crux_yaml(tmp_path):
    def write(text):
        (tmp_path / "crux.yaml").write_text(text)
        return tmp_path / "crux.yaml"

    return write


def test_additions_appear_and_the_unreadable_is_skipped(app, crux_yaml):
    @app.workflow("use")
    def use(step, _):
        for table in ("ORDERS", "SIMPLE"):
            boto3.client("dynamodb").put_item(TableName=os.environ[table], Item={"id": {"S": "1"}})
        boto3.client("s3").put_object(Bucket=os.environ["UPLOADS"], Key="a", Body=b"")
        message = {"MessageBody": "a", "MessageGroupId": "a", "MessageDeduplicationId": "a"}
        boto3.client("sqs").send_message(QueueUrl=os.environ["JOBS"], **message)
        return [os.environ.get(name) for name in ("ORDERS", "DEBUG", "IMPORTED", "SECRET", "DATABASE")]

    with LocalCloud(app, template=crux_yaml(OWN)) as cloud:
        run = use.trigger()
        cloud.drain()
        assert app.runs.get(run.id).output == ["my-orders", "true", None, None, None]
        assert cloud.skipped["Globals.Function.Environment.Variables.IMPORTED"] == "Fn::ImportValue"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Globals: {Function: {Environment: {Variables: {CRUX_TABLE: !ImportValue table}}}}", "CRUX_TABLE"),
        ("Resources: {WorkerFunction: {Properties: {Events: {Runs: !Remove ''}}}}", "SQS event of WorkerFunction"),
        ("Resources: [", "isn't valid YAML"),
    ],
)
def test_what_the_engine_needs_is_a_clear_error(app, crux_yaml, text, message):
    with pytest.raises(ConfigError, match=message):
        LocalCloud(app, template=crux_yaml(text))


def test_a_handler_from_a_layer_is_left_out_and_the_librarys_runs(app, crux_yaml):
    path = crux_yaml("Resources: {ApiFunction: {Properties: {Handler: tracing.wrapper.handler}}}")
    with LocalCloud(app, template=path) as cloud:
        assert cloud.http("POST", "/events/ping", json={}).status_code == 202
        assert list(cloud.skipped) == ["Resources.ApiFunction.Properties.Handler"]


def test_a_missing_template_is_a_clear_error(app, tmp_path):
    with pytest.raises(ConfigError, match="can't be read"):
        LocalCloud(app, template=tmp_path)


def test_dead_letters_are_in_their_queues(app, local_cloud):
    app.subscriber("broken", on="ping")(lambda event: 1 / 0)
    cloud, sqs = local_cloud(app), boto3.client("sqs")
    app.emit("ping")
    cloud.advance("1d")
    (letter,) = cloud.dead_letters
    url = sqs.get_queue_url(QueueName="crux-local-subscriberdeadletters")["QueueUrl"]
    (message,) = sqs.receive_message(QueueUrl=url)["Messages"]
    assert (message["MessageId"], message["Body"]) == (letter["messageId"], letter["body"])
    sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    assert cloud.dead_letters == []

    attributes = {"why": {"DataType": "String", "StringValue": "bad"}}
    sqs.send_message(QueueUrl=cloud.outputs["IngestDeadLettersUrl"], MessageBody="x", MessageAttributes=attributes)
    (sent,) = cloud.dead_letters
    assert (sent.keys(), sent["body"], sent["messageAttributes"]["why"]["stringValue"]) == (letter.keys(), "x", "bad")


def test_what_motos_services_send_reaches_the_function(fake, local_cloud, queue_url):
    cloud = local_cloud(fake)
    arn = f"arn:aws:sqs:{REGION}:{ACCOUNT}:{queue_url.rpartition('/')[2]}"
    s3, sns, events = map(boto3.client, ("s3", "sns", "events"))
    notifications = {"QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}]}
    s3.put_bucket_notification_configuration(Bucket=cloud.bucket_name, NotificationConfiguration=notifications)
    s3.put_object(Bucket=cloud.bucket_name, Key="from-s3", Body=b"")
    topic = sns.create_topic(Name="news")["TopicArn"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn)
    sns.publish(TopicArn=topic, Message="from-sns")
    events.put_rule(Name="all", EventPattern=json.dumps({"source": ["from-events"]}))
    events.put_targets(Rule="all", Targets=[{"Id": "1", "Arn": arn}])
    events.put_events(Entries=[{"Source": "from-events", "DetailType": "a", "Detail": "{}"}])
    cloud.drain()
    assert all(source in str(fake.calls) for source in ("from-s3", "from-sns", "from-events"))


@pytest.mark.parametrize("url", ["https://sqs.us-east-1.amazonaws.com", "https://X.AMAZONAWS.COM.:443", "host:1", ""])
def test_only_an_emulators_address_is_taken(app, url):
    with pytest.raises(ConfigError) as refusal:
        LocalCloud(app, endpoint_url=url)  # Making one sends nothing.
    assert refusal.value.code == "invalid_endpoint"
