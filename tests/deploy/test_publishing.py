"""A deploy publishes a version of the worker whenever that changes. SAM's own translator says when it would."""

import json
import subprocess
from pathlib import Path

import pytest

from crux_cloud._packaging.publishing import publish_each_change
from crux_cloud._packaging.template import deployable
from crux_cloud._project import FUNCTIONS, read_stack
from tests.deploy.project import SAM

TRANSLATE = """
import json, sys
from samtranslator.translator.transform import transform
json.dump(transform(*json.load(sys.stdin), None), sys.stdout)
"""
SETTINGS = """
Parameters:
  App: {Default: "shop:app"}
  Direct: {Type: String, Default: a}
  Stage: {Type: String, Default: dev}
  Unrelated: {Type: String, Default: a}
  Secret: {Type: String, NoEcho: true, Default: hunter2}
Conditions:
  IsProd: !Equals [!Ref Stage, prod]
Globals:
  Function:
    Environment:
      Variables:
        DIRECT: !Ref Direct
        MODE: !If [IsProd, live, test]
"""


@pytest.fixture
def built(tmp_path):
    def built(more=""):
        (tmp_path / "crux.yaml").write_text(SETTINGS + more)
        stack = read_stack(tmp_path)
        document = deployable(stack, dict.fromkeys(FUNCTIONS, "handlers.handler"), "s3://bucket/code.zip")
        publish_each_change(document, stack, has_unknown_variables=False)
        return document

    return built


def translated(document, **parameters):
    """Returns the logical id of the worker's version, and the worker's properties."""
    command = [Path(SAM).with_name("python"), "-c", TRANSLATE]
    resources = json.loads(subprocess.check_output(command, input=json.dumps([document, parameters]).encode()))[
        "Resources"
    ]
    (version,) = (id for id, each in resources.items() if each["Type"] == "AWS::Lambda::Version")
    return version, resources["WorkerFunction"]["Properties"]


@pytest.mark.parametrize("name", ["Direct", "Stage", "App", "SubnetIds", "LogRetentionDays"])
def test_a_parameter_alone_publishes_a_version_of_a_function_that_has_changed(built, name):
    document = built()
    (before, _), (after, worker) = translated(document), translated(document, **{name: "other"})
    assert before != after
    assert str({"Ref": name}) in str(worker["Environment"]["Variables"])


def test_only_what_may_change_the_worker_does(built):
    version, _ = translated(built())
    assert translated(built(), Unrelated="b")[0] == version
    assert translated(built("Mappings: {CruxSettings: {Timeout: {Seconds: 600}}}"))[0] != version


@pytest.mark.parametrize("value", ["!Ref Secret", "!ImportValue shared", "'{{resolve:ssm:/shop/url}}'"])
def test_with_a_value_that_sam_cannot_follow_each_build_publishes_one(built, value):
    (first, worker), (second, _) = (translated(built(f"        OTHER: {value}\n")) for _ in range(2))
    assert (first != second, "hunter2" in str(worker)) == (True, False)
