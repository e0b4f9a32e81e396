"""A new user's steps: install a wheel, `crux init`, add some code, `sam build`, `sam deploy`."""

import json
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from tests.deploy.ministack import Ministack

ROOT = Path(__file__).parents[2]
SAM = ROOT / ".tools/sam/bin/sam"
FIRST_RELEASE = "01ad095"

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


def copy_checkout(target):
    """Building writes into its source, so tests build from a copy."""
    generated = shutil.ignore_patterns(".git", ".venv", ".tools", ".aws-sam", ".*_cache", "*.egg-info", "build", "dist")
    return shutil.copytree(ROOT, target, ignore=generated)


@dataclass(frozen=True)
class Project:
    folder: Path
    ministack: Ministack

    def attempt(self, *command):
        # Packages come from their registry. Nothing else is fetched, so the runtime's Python must be here already.
        environment = self.ministack.environment | {"UV_PYTHON_DOWNLOADS": "never"}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)

    def run(self, *command):
        result = self.attempt(*command)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def append(self, name, text):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(text)

    def target(self, runtime=None):
        """Ministack runs functions on its own Python, which is this one's version, and on this processor."""
        runtime = runtime or "python{}.{}".format(*sys.version_info)
        architecture = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
        path = self.folder / "template.yaml"
        text = re.sub(r"Runtime: \S+", f"Runtime: {runtime}", path.read_text())
        path.write_text(re.sub(r"Architectures: \S+", f"Architectures: [{architecture}]", text))

    def deploy(self, name, **parameters):
        overrides = [f"{key}={value}" for key, value in parameters.items()]
        options = ["--parameter-overrides", *overrides] if overrides else []
        self.run(SAM, "deploy", "--no-confirm-changeset", "--stack-name", name, *options)
        (stack,) = self.ministack.client("cloudformation").describe_stacks(StackName=name)["Stacks"]
        return Stack(name, {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}, self)


def copy_release(target):
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    target.mkdir()
    subprocess.run(["tar", "-x", "-C", target], input=archive, check=True)
    return target


def initialize(folder, ministack, copy_source=copy_checkout):
    """`crux init shop`, run from a wheel that is installed in a venv of its own."""
    outside = Project(folder, ministack)
    source = copy_source(folder / "source")
    outside.run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    shutil.rmtree(source)
    outside.run(sys.executable, "-m", "venv", "tools")
    outside.run("tools/bin/pip", "install", "--no-compile", f"{next(folder.glob('*.whl'))}[local]")
    outside.run("tools/bin/crux", "init", "shop")
    return Project(folder / "shop", ministack)


@dataclass(frozen=True)
class Stack:
    name: str
    outputs: dict
    project: Project

    def http(self, method, path, payload=None, *, authorization=None, key=None):
        """A request to the stack's API. Gives the status and the JSON."""
        ministack = self.project.ministack
        api_id = urlsplit(self.outputs["ApiUrl"]).hostname.split(".")[0]
        headers = {"Host": f"{api_id}.execute-api.127.0.0.1:{ministack.port}", "Content-Type": "application/json"}
        if authorization:
            headers["Authorization"] = authorization
        if key:
            headers["Idempotency-Key"] = key
        status, body = ministack.request(method, path, None if payload is None else json.dumps(payload), headers)
        return status, json.loads(body)

    def keys(self, action, *arguments):
        return self.project.run(".venv/bin/crux", "keys", action, "--stack", self.name, *arguments).stdout.strip()

    def crux(self, *arguments):
        return json.loads(self.project.run(".venv/bin/crux", *arguments, "--stack", self.name, "--json").stdout)

    def physical_id(self, resource):
        cloudformation = self.project.ministack.client("cloudformation")
        found = cloudformation.describe_stack_resource(StackName=self.name, LogicalResourceId=resource)
        return found["StackResourceDetail"]["PhysicalResourceId"]
