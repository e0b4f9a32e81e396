"""Which KMS key a table, a bucket or a queue is under. Each function returns None if it is none of the user's."""

from __future__ import annotations

from .aws import call_aws


def key_of_table(name: str) -> str | None:
    encryption = call_aws("dynamodb", "describe_table", {"TableName": name})["Table"].get("SSEDescription", {})
    key: str | None = encryption.get("KMSMasterKeyArn")
    return key


def key_of_bucket(name: str) -> str | None:
    rules = call_aws("s3", "get_bucket_encryption", {"Bucket": name})["ServerSideEncryptionConfiguration"]["Rules"]
    key: str | None = rules[0].get("ApplyServerSideEncryptionByDefault", {}).get("KMSMasterKeyID")
    return key


def key_of_queue(url: str) -> str | None:
    reply = call_aws("sqs", "get_queue_attributes", {"QueueUrl": url, "AttributeNames": ["KmsMasterKeyId"]})
    key: str | None = reply.get("Attributes", {}).get("KmsMasterKeyId")
    return key
