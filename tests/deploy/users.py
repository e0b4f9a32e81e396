"""IAM users that have only what the manual says they need."""

import json
import re
import uuid
from pathlib import Path
from urllib.parse import urlsplit

from botocore.credentials import Credentials

MANUAL = Path(__file__).parents[2] / "docs/dashboard.md"
PLACE = "us-east-1:000000000000"


def new_user(ministack, *, policy_arn=None, statements=None, name=None):
    """Give the credentials of a new user, or new ones of the user `name`."""
    iam = ministack.client("iam")
    name = name or iam.create_user(UserName=uuid.uuid4().hex)["User"]["UserName"]
    if statements:
        document = json.dumps({"Version": "2012-10-17", "Statement": statements})
        policy_arn = iam.create_policy(PolicyName=name, PolicyDocument=document)["Policy"]["Arn"]
    if policy_arn:
        iam.attach_user_policy(UserName=name, PolicyArn=policy_arn)
    key = iam.create_access_key(UserName=name)["AccessKey"]
    return Credentials(key["AccessKeyId"], key["SecretAccessKey"])


def operators_statements(stack_id, outputs, only=None):
    """A statement for each row of the manual's table, or for each row of the group `only`."""
    table = MANUAL.read_text().partition("| To | Actions | On |\n|---|---|---|\n")[2].partition("\n\n")[0]
    statements, group = [], None
    for row in table.splitlines():
        title, actions, on = (cell.strip() for cell in row.split("|")[1:4])
        group = title or group
        service, *_ = names = re.findall(r"`([\w:-]+)`", actions)
        names = [name if ":" in name else f"{service.partition(':')[0]}:{name}" for name in names]
        if only in (None, group) and (resources := resources_of(on, stack_id, outputs)):
            statements.append({"Effect": "Allow", "Action": names, "Resource": resources})
    return statements


def resources_of(on, stack_id, outputs):
    table = f"arn:aws:dynamodb:{PLACE}:table/{outputs['TableName']}"
    api = urlsplit(outputs["ApiUrl"]).hostname.split(".")[0]
    in_words = {
        "The stack, as `stack/NAME/*`": [f"{stack_id.rpartition('/')[0]}/*"],
        "The table": [table],
        "The table and its indexes": [table, f"{table}/index/*"],
        "The API": [f"arn:aws:execute-api:{PLACE}:{api}/*"],
        "`*`": ["*"],
    }
    if on in in_words:
        return in_words[on]
    suffix = "/values/*" if "`values/*`" in on else "/*" if on.startswith("The objects") else ""
    suffixes = [":*"] if on.startswith("The versions") else ["", ":*"] if "its versions" in on else [suffix]
    names = [name for name in re.findall(r"`(\w+)`", on) if name in outputs]
    return [arn_of(name, outputs[name]) + each for name in names for each in suffixes]


def arn_of(output, value):
    if output.endswith("Url"):
        return f"arn:aws:sqs:{PLACE}:{value.rpartition('/')[2]}"
    if output.endswith("BucketName"):
        return f"arn:aws:s3:::{value}"
    return f"arn:aws:lambda:{PLACE}:function:{value}" if output.endswith("FunctionName") else value
