"""A user's steps: install the library, `crux init`, add some code, `crux build`, `sam deploy`."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.building.conftest import THIS_ARCHITECTURE, THIS_PYTHON
from tests.deploy.ministack import Ministack
from tests.deploy.users import new_user, operators_statements

ROOT = Path(__file__).parents[2]
SAM = ROOT / ".tools/sam/bin/sam"
UV = (sys.executable, "-m", "uv")

# A package, a data file and a requirement, none of which the recipe is told about.
ADDITIONS = {
    "audit/__init__.py": """
from pathlib import Path

import idna

def describe(order):
    return [order, Path(__file__).with_name("label.txt").read_text(), idna.encode("bücher.example").decode()]
""",
    "audit/label.txt": "audited",
    "app.py": """
import audit

app.machine("parcel", initial="sent", states={"sent": {"on": {"LOSE": "lost"}, "after": {"2s": "LOSE"}}, "lost": {}})


@app.subscriber("audit", on="order.paid")
def audit_order(event):
    app.emit("order.audited", audit.describe(event.payload["order"]), idempotency_key=event.id)

@app.subscriber("note", on="box.scanned")
def note(event):
    app.emit("box.noted", event.payload)

@app.workflow("file", on="order.audited")
def file(step, event):
    step.sleep("pause", "1s")
    return event.payload

import asyncio

async def double(number):
    await asyncio.sleep(0)
    return 2 * number

@app.workflow("approve", on="refund.asked")
async def approve(step, event):
    doubled = await asyncio.gather(*(step.run(f"double {n}", double, n) for n in event.payload))
    question = await step.question("approve", returns=bool)
    await step.run("mail", str, question.url)
    answer = await step.wait_for_answer("answer", question, timeout="1h")
    return [doubled, answer.value]
""",
    "requirements.txt": "idna\n",
    ".env": "TOKEN=private\n",
    "audit/.env": "TOKEN=private\n",
}


@dataclass(frozen=True)
class Project:
    folder: Path
    ministack: Ministack

    def environment(self, user=None):
        """Without a user, it is the account's root, whom ministack allows everything."""
        keys = {"AWS_ACCESS_KEY_ID": user.access_key, "AWS_SECRET_ACCESS_KEY": user.secret_key} if user else {}
        path = {"PATH": f"{self.folder / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"}
        # Packages come from their registry. Nothing else is fetched, so the runtime's Python must be here already.
        return self.ministack.environment | {"UV_PYTHON_DOWNLOADS": "never"} | path | keys

    def attempt(self, *command, user=None):
        return subprocess.run(command, cwd=self.folder, env=self.environment(user), capture_output=True, text=True)

    def run(self, *command, user=None):
        result = self.attempt(*command, user=user)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def append(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(text)

    def target(self, name="crux.yaml"):
        """Ministack runs functions on its own Python, which is this one's version, and on this processor."""
        path = self.folder / name
        text = re.sub(r"Runtime: \S+", f"Runtime: {THIS_PYTHON}", path.read_text())
        path.write_text(re.sub(r"Architectures: \S+", f"Architectures: [{THIS_ARCHITECTURE}]", text))

    def deploy(self, name, **parameters):
        overrides = [f"{key}={value}" for key, value in parameters.items()]
        options = ["--parameter-overrides", *overrides] if overrides else []
        self.run(SAM, "deploy", "--no-confirm-changeset", "--stack-name", name, *options)
        return self.stack(name)

    def stack(self, name):
        """`name` may be STACK/APP, for an app in a CDK stack."""
        stack_name, _, app = name.partition("/")
        (stack,) = self.ministack.client("cloudformation").describe_stacks(StackName=stack_name)["Stacks"]
        outputs = {each["OutputKey"].removeprefix(app): each["OutputValue"] for each in stack["Outputs"]}
        return Stack(name, stack["StackId"], outputs, self)


def initialize(folder, ministack, wheel):
    """`crux init shop`, run from a wheel that is installed in a venv of its own."""
    outside = Project(folder, ministack)
    outside.run(*UV, "venv", "--python", sys.executable, "tools")
    outside.run(*UV, "pip", "install", "--python", "tools", f"{wheel}[local]")
    outside.run("tools/bin/crux", "init", "shop")
    return Project(folder / "shop", ministack)


@dataclass(frozen=True)
class Stack:
    """Its commands are run by a user who has only the operator's permissions."""

    name: str
    id: str
    outputs: dict
    project: Project

    @cached_property
    def operator(self):
        return new_user(self.project.ministack, statements=operators_statements(self.id, self.outputs))

    @cached_property
    def emitter(self):
        return new_user(self.project.ministack, policy_arn=self.outputs["EmitterPolicyArn"])

    @property
    def api_id(self):
        return urlsplit(self.outputs["ApiUrl"]).hostname.split(".")[0]

    @property
    def local_url(self):
        """The API's own host name leads nowhere, and ministack also serves it under a path."""
        return f"{self.project.ministack.url}/_aws/execute-api/{self.api_id}/$default"

    def http(self, method, path, payload=None, *, authorization=None, key=None):
        """A request to the stack's API, with a header or a user's credentials. Gives the status and the JSON."""
        ministack, body = self.project.ministack, None if payload is None else json.dumps(payload)
        host = f"{self.api_id}.execute-api.127.0.0.1:{ministack.port}"
        headers = {"Host": host, "Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        request = AWSRequest(method, f"http://{host}{path}", headers, body)
        if isinstance(authorization, Credentials):
            SigV4Auth(authorization, "execute-api", "us-east-1").add_auth(request)
        elif authorization:
            request.headers["Authorization"] = authorization
        status, answer = ministack.request(method, path, body, dict(request.headers))
        return status, json.loads(answer)

    def command(self, *arguments):
        return self.project.run("crux", *arguments, "--stack", self.name, user=self.operator).stdout

    def keys(self, *arguments):
        return self.command("keys", *arguments).strip()

    def crux(self, *arguments):
        return json.loads(self.command(*arguments, "--json"))

    def sweep(self):
        """Ministack's schedule may be a minute away."""
        functions = self.project.ministack.client("lambda")
        return functions.invoke(FunctionName=self.outputs["SweeperFunctionName"], Payload=b"{}")

    def verify(self, *options):
        """Give the exit status, and each check by its name."""
        self.sweep()
        command = ["crux", "verify", "--stack", self.name, "--url", self.local_url, "--json", *options]
        result = self.project.attempt(*command, user=self.operator)
        print(result.stdout, result.stderr)
        return result.returncode, {check["name"]: check for check in json.loads(result.stdout)["checks"]}

    def encrypt_buckets(self):
        """Ministack's CloudFormation ignores BucketEncryption, so this does for KmsKeyArn what AWS's would."""
        default = {"SSEAlgorithm": "aws:kms", "KMSMasterKeyID": self.outputs["KmsKeyArn"]}
        for output in ("BucketName", "FailureBucketName"):
            self.project.ministack.client("s3").put_bucket_encryption(
                Bucket=self.outputs[output],
                ServerSideEncryptionConfiguration={"Rules": [{"ApplyServerSideEncryptionByDefault": default}]},
            )

    def physical_ids(self):
        """The worker's version is left out, since each deploy publishes another."""
        pages = self.project.ministack.client("cloudformation").get_paginator("list_stack_resources")
        found = pages.paginate(StackName=self.id).search("StackResourceSummaries")
        return {
            each["LogicalResourceId"]: each["PhysicalResourceId"]
            for each in found
            if each["ResourceType"] != "AWS::Lambda::Version"
        }
