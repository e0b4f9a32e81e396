"""How a project's crux.yaml is merged over the library's template, and what is refused."""

import re
from pathlib import Path

import pytest
from cfnlint import api as cfn_lint

from crux_cloud import ConfigError
from crux_cloud._project import read_stack, stack_of, to_yaml
from crux_cloud.testing import LocalCloud

ROOT = Path(__file__).parents[2]
STARTER = (ROOT / "crux_cloud/cli/commands/project/_scaffold/crux.yaml.in").read_text()
STARTER = STARTER.replace("{{module}}:{{attribute}}", "app:app").replace("{{runtime}}", "python3.13")


def stack(text):
    return stack_of(text, ROOT)


def worker(properties):
    return f"Resources: {{WorkerFunction: {{Properties: {{{properties}}}}}}}"


def test_the_first_crux_yaml_is_short_and_changes_only_the_app():
    started = stack(STARTER)
    assert len(STARTER.splitlines()) < 40
    assert to_yaml(started.document) == to_yaml(started.base).replace("examples.shop:app", "app:app")
    assert started.overrides() == []


@pytest.mark.slow
def test_its_examples_give_a_valid_template_and_alone_it_is_none():
    text = STARTER.replace("# ORDERS", "ORDERS").replace("# - {", "- {").replace("# Orders:\n  # ", "Orders:\n  ")
    assert ("Orders" in stack(text).document["Resources"], cfn_lint.lint(to_yaml(stack(text).document))) == (True, [])
    assert any(match.path[:2] == ["Parameters", "App"] and "Type" in match.message for match in cfn_lint.lint(text))


def test_mappings_merge_statements_add_up_and_other_values_replace():
    changed = stack("""
Transform: AWS::LanguageExtensions
Globals:
  Function: {Architectures: [x86_64], Environment: {Variables: {CRUX_STACK_NAME: other, MODE: fast}}}
Resources:
  FailedRunsAlarm: !Remove
  Table: {Properties: {DeletionProtectionEnabled: true, PointInTimeRecoverySpecification: !Remove ""}}
  AppAccess: {Properties: {PolicyDocument: {Version: 2012-10-17, Statement: [{Action: "s3:*"}]}}}
  RelayRole:
    Properties:
      Policies:
        - PolicyName: relay
          PolicyDocument:
            Statement: [!Remove {Effect: Allow, Action: "dynamodb:ListStreams", Resource: "*"}, {Action: "xray:*"}]
""")
    resources, function = changed.document["Resources"], changed.document["Globals"]["Function"]
    assert changed.document["Transform"] == ["AWS::LanguageExtensions", "AWS::Serverless-2016-10-31"]
    assert (function["Architectures"], {"MODE", "CRUX_TABLE"} <= function["Environment"]["Variables"].keys()) == (
        ["x86_64"],
        True,
    )
    policy = resources["AppAccess"]["Properties"]["PolicyDocument"]
    assert (policy["Version"], [each["Action"] for each in policy["Statement"]]) == (
        "2012-10-17",
        ["dynamodb:Query", "s3:*"],
    )
    (inline,) = resources["RelayRole"]["Properties"]["Policies"]
    assert ("ListStreams" in str(inline), "xray" in str(inline), "sqs:SendMessage" in str(inline)) == (
        False,
        True,
        True,
    )
    assert changed.overrides() == [
        "Globals.Function.Environment.Variables.CRUX_STACK_NAME",
        "Resources.Table.Properties.PointInTimeRecoverySpecification",
        "Resources.Table.Properties.DeletionProtectionEnabled",
        "Resources.RelayRole.Properties.Policies",
        "Resources.FailedRunsAlarm",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Resource: {}", "Resource is unknown. Did you mean Resources?"),
        ("parameters: {}", "Did you mean Parameters?"),
        ("Parameters: {RetentionDay: {Default: 3}}", "Did you mean RetentionDays?"),
        ("Parameters: {RetentionDay: {Type: Number, Default: 3}}", "is never used. Did you mean RetentionDays?"),
        ("Parameters: {Auth: {Defualt: ApiKey}}", "Did you mean Default?"),
        ("Parameters: {Auth: ApiKey}", "`Auth: {Default: VALUE}`"),
        ("Parameters: {Auth: {Default: apikey}}", "must be one of IAM, ApiKey"),
        ("Parameters: {RetentionDays: {Default: 30d}}", "must be a number"),
        ("Parameters: {WarmWriteUnits: {Default: 10}}", "must be at least 4000"),
        ("Parameters: {KmsKeyArn: {Default: alias/ours}}", "not its id or an alias"),
        ("Parameters: {App: {Default: app.py}}", "Write module:attribute"),
        ("Parameters: {App: {Type: String, Default: 'app:app'}}", "leave out `Type`"),
        ("Mappings: {CruxSetting: {Timeout: {Seconds: 60}}}", "Did you mean CruxSettings?"),
        ("Mappings: {CruxSettings: {MaximumConcurrency: {Worker: 2}}}", "Did you mean Workers?"),
        ("Mappings: {CruxSettings: {MaxConcurrency: {Workers: 2}}}", "Did you mean MaximumConcurrency?"),
        ("Mappings: {CruxSettings: {Timeout: {Seconds: 5m}}}", "must be a whole number"),
        ("Mappings: {CruxSettings: {Timeout: 600}}", "must be a mapping"),
        ("Globals: {Functions: {MemorySize: 1024}}", "Did you mean Function?"),
        ("Globals: {Function: {Memory: 1024}}", "Did you mean MemorySize?"),
        ("Globals: {Function: {Architecture: [x86_64]}}", "Did you mean Architectures?"),
        ("Globals: {Function: {Architectures: x86_64}}", "must be a list"),
        ("Globals: {Function: {Environment: {MODE: fast}}}", "It may be one of Variables"),
        ("Globals: {Function: {Environment: {Variables: [MODE=fast]}}}", "must be a mapping"),
        ("Globals: {Function: {Environment: {Variables: {MODE: }}}}", "MODE has no value"),
        ("Globals: {Function: {Timeout: 600}}", "Set Mappings.CruxSettings.Timeout.Seconds"),
        ("Resources: {AppAcess: {Properties: {}}}", "Did you mean AppAccess?"),
        ("Resources: {AppAccess: {Properties: {PolicyDocument: {Statements: []}}}}", "Did you mean Statement?"),
        (worker("Memorysize: 1024"), "Did you mean MemorySize?"),
        ("Resources: {Table: {Type: 'AWS::DynamoDB::Table'}}", "choose another name"),
        ("Resources: {Table: !Remove ''}", "Table is removed, but the template still uses it"),
        ("Resources: {FailedRunAlarm: !Remove ''}", "Did you mean FailedRunsAlarm?"),
        ("Resources: {ApiRole: {Properties: {ManagedPolicyArns: [!Remove other]}}}", "the library's list doesn't have"),
        ("Resources: {}\nResources: {}", "at line 2: 'Resources' is there twice"),
        ("Outputs: {Arn: {Value: !GetAttr Table.Arn}}", "Did you mean GetAtt?"),
        ("Globals:\n\tFunction: {}", "at line 2: indent with spaces"),
        ("Globals:\n  Function:\xa0{}", "a no-break space at line 2"),
        ("Globals: {Function: {Environment: {Variables: {ACCOUNT: 012345670123}}}}", "would be read as 1402433619"),
        ("Globals: {Function: {Environment: {Variables: {COUNTRY: NO}}}}", "or put it in quotes"),
        ("Globals: {Function: {Environment: {Variables: {AWS_REGION: eu-west-1}}}}", "is Lambda's to set"),
        ("Globals: {Function: {Environment: {Variables: {ORDERS: !Ref Orders}}}}", "'Orders', which isn't declared"),
        ("Globals: {Function: {MemorySize: 1GB}}", "must be a number of megabytes"),
        ("Mappings: {CruxSettings: {Timeout: {Seconds: 3600}}}", "must be from 1 to 1,800"),
        ("Mappings: {CruxSettings: {MaximumConcurrency: {Workers: 1}}}", "must be from 2 to 1,000"),
        ("- a list", "must have sections"),
        ((ROOT / "template.yaml").read_text(), "Run `crux upgrade`"),
    ],
    ids=lambda value: value[:50],
)
def test_a_mistake_is_refused_with_its_remedy(text, message):
    with pytest.raises(ConfigError) as refusal:
        stack(text)
    assert message in str(refusal.value)


def test_a_byte_order_mark_and_crlf_change_nothing_and_another_encoding_is_named(tmp_path):
    path = tmp_path / "crux.yaml"
    path.write_text(STARTER, encoding="utf-8-sig", newline="\r\n")
    assert read_stack(path).document == stack(STARTER).document
    path.write_text(STARTER, encoding="utf-16")
    with pytest.raises(ConfigError, match="Save it in that encoding"):
        read_stack(path)


def test_a_key_covers_every_table_bucket_queue_and_log_group_and_every_role_may_use_it(app):
    def resources(**parameters):
        return {each.id: each for each in LocalCloud(app, parameters=parameters)._template.resources}

    key = "arn:aws:kms:us-east-1:123456789012:key/1234"
    plain, keyed = resources(), resources(KmsKeyArn=key)
    kinds = ("AWS::DynamoDB::Table", "AWS::S3::Bucket", "AWS::SQS::Queue", "AWS::Logs::LogGroup")
    stores = [each for each in keyed.values() if each.type in kinds]
    assert (len(stores), [each.id for each in stores if key not in str(each.properties)]) == (17, [])
    assert not any("SqsManagedSseEnabled" in each.properties for each in stores)

    access = keyed["KeyAccess"]
    assert [each.id for each in stores if f"{each.name}'" not in str(access.properties)] == []
    roles = [each for each in keyed.values() if each.type == "AWS::IAM::Role"]
    assert [access.ref in role.properties["ManagedPolicyArns"] for role in roles] == [True] * 6
    # So nothing but the stores changes when a key is set, changed or removed.
    assert {id for id in keyed if keyed[id] != plain[id]} == {each.id for each in stores}


def test_the_manuals_examples_merge():
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/projects.md").read_text(), re.DOTALL)
    assert [len(stack(example).overrides()) for example in examples] == [0, 2]
