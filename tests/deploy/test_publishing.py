"""A deploy publishes a version of the worker whenever that changes. SAM's own code says when it would."""

import json
import subprocess
from pathlib import Path

import pytest

from crux_cloud._packaging.template import deployable, publish_each_change, resolve_parameters_first
from crux_cloud._project import FUNCTIONS, read_stack
from tests.deploy.project import SAM

TRANSLATE = """
import json, sys
from samcli.lib.cfn_language_extensions.sam_integration import expand_language_extensions
from samtranslator.translator.transform import transform
document, parameters = json.load(sys.stdin)
document = expand_language_extensions(document, parameters, enabled=True).expanded_template
json.dump(transform(document, parameters, None), sys.stdout)
"""
OURS = "CRUX_BUILT_FROM"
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
        publish_each_change(document)
        resolve_parameters_first(document)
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
    (before, old), (after, new) = translated(document), translated(document, **{name: "7"})
    assert before != after
    assert old["Environment"] != new["Environment"]


def test_new_code_publishes_one(built):
    document = built()
    assert translated(document)[0] != translated(json.loads(json.dumps(document).replace("code.zip", "new.zip")))[0]


def test_only_what_may_change_the_worker_does(built):
    version, _ = translated(built())
    assert translated(built(), Unrelated="b")[0] == version
    assert translated(built("Mappings: {CruxSettings: {Timeout: {Seconds: 600}}}"))[0] != version


@pytest.mark.parametrize("value", ["!Ref Secret", "!ImportValue shared", "'{{resolve:ssm:/shop/url}}'"])
def test_with_a_value_that_sam_cannot_follow_each_build_publishes_one(built, value):
    first, second = (built(f"        OTHER: {value}\n") for _ in range(2))
    assert translated(first)[0] != translated(second)[0]
    assert "Secret" not in str(first["Resources"]["WorkerFunction"]["Properties"]["Environment"]["Variables"][OURS])


@pytest.mark.parametrize("kind", ["Serverless", "Lambda"])
def test_with_a_layer_each_build_publishes_one(built, kind):
    layer = f"    Layers: [!Ref Tools]\nResources:\n  Tools: {{Type: AWS::{kind}::LayerVersion}}\n"
    first, second = (built(layer)["Resources"]["WorkerFunction"] for _ in range(2))
    assert first != second


def test_data_is_retained_by_a_policy_that_the_transform_knows(built):
    resources = built()["Resources"]
    assert {each.get("DeletionPolicy") for each in resources.values()} == {None, "Retain"}
    assert [resources[name]["DeletionPolicy"] for name in ("Table", "Bucket")] == ["Retain", "Retain"]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("", ["AWS::LanguageExtensions", "AWS::Serverless-2016-10-31"]),
        ("Transform: AWS::LanguageExtensions", ["AWS::LanguageExtensions", "AWS::Serverless-2016-10-31"]),
        (
            "Transform: [First, AWS::Serverless-2016-10-31, Last]",
            ["First", "AWS::LanguageExtensions", "AWS::Serverless-2016-10-31", "Last"],
        ),
    ],
)
def test_parameters_are_resolved_once_just_before_sam_reads_the_template(built, own, expected):
    assert built(own)["Transform"] == expected
