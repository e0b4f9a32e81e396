"""`crux upgrade` converts a project of release 0.2."""

import codecs
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from crux_cloud import App, ConfigError
from crux_cloud._project import library_template, parse_yaml, read_stack
from crux_cloud.cli._main import crux
from crux_cloud.testing import LocalCloud
from tests.cli.released_project import RECORDED, replace_in, write_released_project

TEMPLATE, CONVERTED = Path("template.yaml"), Path("crux.yaml")
ADDED = {
    "Parameters:\n": "  # Who pays.\n  CostCentre:\n    Type: String\n    Default: shop # For now.\n",
    "        # Add your own.\n": "        ORDERS: !Ref Orders # The app reads this.\n",
    "This one lets them call app.runs.list().\n": """\
          - Effect: Allow # For the outbox.
            Action: dynamodb:PutItem
            Resource: !GetAtt Orders.Arn
""",
    "  # ==== END OF YOUR CODE'S SETTINGS ====\n": """
  # Ours, for the outbox.
  Orders:
    Type: AWS::Serverless::SimpleTable
    Properties:
      PrimaryKey: {Name: id, Type: String}
      # No backups yet.
""",
    "Outputs:\n": "  OrdersName:\n    Value: !Ref Orders\n",
}
SETTINGS = {
    "MemorySize: 512": "MemorySize: 1024 # Pandas.",
    "      Workers: 200": "      # A new account.\n      Workers: 4",
    "Runtime: python3.13": "Runtime: python3.12",
    "Default: app:app": "Default: shop.main:app",
    "Seconds: 300": "Seconds: 300 # Agreed with the payment team.",
}
EXPECTED = """\
# This app's part of its stack. `crux build` merges it over crux-cloud's own CloudFormation template.

Parameters:
  # Who pays.
  CostCentre:
    Type: String
    Default: shop # For now.
  App:
    Default: shop.main:app

Mappings:
  CruxSettings:
    MaximumConcurrency:
      # A new account.
      Workers: 4

Globals:
  Function:
    MemorySize: 1024 # Pandas.
    Environment:
      Variables:
        ORDERS: !Ref Orders # The app reads this.
    Runtime: python3.12
    Architectures: [arm64]

Resources:
  AppAccess:
    Properties:
      PolicyDocument:
        Statement:
          - Effect: Allow # For the outbox.
            Action: dynamodb:PutItem
            Resource: !GetAtt Orders.Arn

  # Ours, for the outbox.
  Orders:
    Type: AWS::Serverless::SimpleTable
    Properties:
      PrimaryKey: {Name: id, Type: String}
      # No backups yet.

Outputs:
  OrdersName:
    Value: !Ref Orders

# These comments stood beside parts of the template that are now the library's.
# Agreed with the payment team.
"""


@pytest.fixture(autouse=True)
def _in_a_released_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_released_project(tmp_path)


def upgrade(*arguments):
    return CliRunner().invoke(crux, ["upgrade", *arguments], catch_exceptions=False)


def converted(replacements):
    replace_in(TEMPLATE, replacements)
    result = upgrade()
    assert result.exit_code == 0, result.output
    return result.output, read_stack(CONVERTED).document


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def statements(document, role):
    return document["Resources"][role]["Properties"]["Policies"][0]["PolicyDocument"]["Statement"]


def test_an_untouched_project_gets_the_librarys_stack_and_passes_its_tests():
    before, resources = files(), parse_yaml(TEMPLATE.read_text(), "")["Resources"]
    with pytest.raises(ConfigError, match="Run `crux upgrade`"):
        LocalCloud(App("shop"), template=TEMPLATE)
    assert "Run `crux upgrade`" in CliRunner().invoke(crux, ["build"]).stderr
    assert (upgrade("--check").exit_code, files()) == (5, before)

    output, document = converted({})
    after = files()
    assert sorted(after.keys() ^ before.keys()) == sorted([*RECORDED, ".crux-baseline.json", "crux.yaml"])
    assert ("carried over" in output, "still mention" in output, b"infra" in after[".cruxignore"]) == (False,) * 3
    assert document["Resources"] == parse_yaml(library_template(), "")["Resources"]
    assert all(document["Resources"][name]["Type"] == each["Type"] for name, each in resources.items())
    assert (upgrade("--check").exit_code, "up to date" in upgrade().output, files()) == (0, True, after)
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_settings_and_additions_stay_with_their_comments(start, newline):
    replace_in(TEMPLATE, SETTINGS | {anchor: anchor + addition for anchor, addition in ADDED.items()})
    for name, content in files().items():
        Path(name).write_bytes(start + content.replace(b"\n", newline))
    result = upgrade()
    assert (result.exit_code, CONVERTED.read_text()) == (0, EXPECTED)
    assert ("carried over" in result.output, "still mention" in result.output) == (False, False)
    assert not Path("handlers").exists()


def test_another_layout_and_long_forms_are_no_edit():
    converted({"[!Ref DataAccess, !Ref AppAccess]": "\n      - Ref: AppAccess\n      - {Ref: DataAccess}"})
    assert "Resources" not in read_stack(CONVERTED).own


def test_edits_of_the_librarys_parts_are_shown_and_go_with_the_librarys_own_changes():
    logs = "                Resource: !GetAtt SubscribersLogs.Arn\n"
    output, document = converted(
        {
            "Timeout: 29": "Timeout: 10 # Fail fast.",
            logs: "                Resource: '*' # One group for all.\n",
            "[!Ref DataAccess, !Ref AppAccess]": "[!Ref DataAccess, !Ref AppAccess, arn:aws:iam::aws:policy/Ours]",
            "      PointInTimeRecoverySpecification:\n        PointInTimeRecoveryEnabled: true\n": "",
            "  FailedRunsAlarm:\n": "  OurAlarm:\n",
        }
    )
    shown = [line.split()[5] for line in output.splitlines() if "carried over" in line]
    assert shown == [
        f"Resources.{name}" for name in ("Table", "ApiFunction", "ApiRole", "SubscribersRole", "FailedRunsAlarm")
    ]
    resources = document["Resources"]
    assert (resources["ApiFunction"]["Properties"]["Timeout"], "FailedRunsAlarm" in resources) == (10, False)
    assert "PointInTimeRecoverySpecification" not in resources["Table"]["Properties"]
    assert resources["ApiRole"]["Properties"]["ManagedPolicyArns"][-2:] == [
        {"Ref": "KeyAccess"},
        "arn:aws:iam::aws:policy/Ours",
    ]
    granted = {str(each["Action"]): each["Resource"] for each in statements(document, "SubscribersRole")}
    assert (len(granted), granted["['logs:CreateLogStream', 'logs:PutLogEvents']"]) == (3, "*")
    assert "sqs:SendMessage" in granted  # It is new since the release.
    assert all(comment in CONVERTED.read_text() for comment in ("# Fail fast.", "# One group for all."))


def test_an_edit_keeps_a_condition_that_the_library_has_dropped():
    _, document = converted({"{WriteUnitsPerSecond: 8000}": "{WriteUnitsPerSecond: 6000}"})
    due, _ = document["Resources"]["Table"]["Properties"]["GlobalSecondaryIndexes"]
    assert (due["WarmThroughput"]["Fn::If"][0], "IsWarm" in document["Conditions"]) == ("IsWarm", True)


def test_an_alias_of_an_anchor_in_the_librarys_part_is_written_out():
    addition = "Outputs:\n  # Ours.\n  Days:\n    Value: *days\n"
    _, document = converted({"    Default: 30\n": "    Default: &days 30\n", "Outputs:\n": addition})
    assert (document["Outputs"]["Days"], "# Ours." in CONVERTED.read_text()) == ({"Value": 30}, True)


def test_an_edited_handler_goes_on_being_used_and_an_edited_build_script_is_shown(app):
    replace_in(Path("handlers/api.py"), {"gc.freeze()": "handler = lambda event, context: 'mine'"})
    replace_in(Path("infra/build_function.py"), {"import sys\n": "import sys\nprint('Building')\n"})
    output, _ = converted({})
    assert ("Resources.ApiFunction is carried over" in output, "+print('Building')" in output) == (True, True)
    assert [name for name in files() if name.startswith(("handlers", "infra"))] in (
        ["handlers/api.py", "infra/build_function.py"],
        ["infra/build_function.py", "handlers/api.py"],
    )
    with LocalCloud(app, template=CONVERTED) as cloud:
        assert cloud.invoke("api", {}) == "mine"


def test_it_lists_what_no_longer_ships_and_what_still_needs_an_edit():
    for name, text in {
        ".gitignore": "*.bin",
        "model.bin": "",
        "deploy.sh": "sam build",
        "infra/names.py": "",
        "infra/a.tfvars": "",
    }.items():
        Path(name).write_text(text)
    output, _ = converted({})
    assert ("!PATH:\n  model.bin\n" in output, "`crux build`:\n  deploy.sh\n" in output) == (True, True)
    assert [line for line in Path(".cruxignore").read_text().splitlines() if "infra" in line] == ["infra/*.tfvars"]


def test_only_a_local_clouds_template_is_renamed_in_the_users_code():
    Path("mail.py").write_text('render(template="template.yaml")\nLocalCloud(app, template="template.yaml")\n')
    assert "`crux build`:\n  mail.py\n" in converted({})[0]
    assert Path("mail.py").read_text() == 'render(template="template.yaml")\nLocalCloud(app, template="crux.yaml")\n'


def test_a_removal_of_what_the_library_has_changed_since_is_reported():
    statement = "          - Effect: Allow\n            Action: cloudformation:DescribeStacks\n"
    output, _ = converted({f"{statement}            Resource: !Ref AWS::StackId\n": ""})
    assert "You had removed or changed this item of Resources.EmitterPolicy" in output


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda: replace_in(TEMPLATE, {'Value: "2"': 'Value: "1"'}), "Install crux-cloud 0.2.0 and run its"),
        (lambda: replace_in(TEMPLATE, {'Value: "2"': 'Value: "9"'}), "isn't of this template.yaml"),
        (lambda: replace_in(TEMPLATE, {"Outputs:": "Outputs: ["}), "isn't valid YAML"),
        (
            lambda: replace_in(TEMPLATE, {"Parameters:\n": "Parameters:\n  KmsKeyArn: {Type: String}\n"}),
            "now has a Parameters.KmsKeyArn",
        ),
        (lambda: replace_in(TEMPLATE, {"  RunDeadLetters:\n": "  Renamed:\n"}), "RunDeadLetters is removed, but"),
        (lambda: replace_in(TEMPLATE, {"CommaDelimitedList": "List<String>"}), "Make it CommaDelimitedList again"),
        (lambda: CONVERTED.write_text("Mine: 1"), "There is a crux.yaml here already"),
        (lambda: Path(".crux-baseline.json").unlink(), ".crux-baseline.json is missing"),
        (lambda: Path(".crux-baseline.json").write_text("[]"), "is damaged"),
        (TEMPLATE.unlink, "There is no template.yaml"),
    ],
)
def test_a_project_that_cannot_be_converted_is_left_as_it_is(change, cause):
    change()
    before, result = files(), upgrade()
    assert (result.exit_code != 0, cause in result.stderr, files() == before) == (True, True, True), result.output


@pytest.mark.parametrize("stuck", ["handlers/relay.py", "template.yaml", ".crux-baseline.json"])
def test_a_conversion_that_is_cut_short_is_finished_by_running_it_again(monkeypatch, stuck):
    def unlink(path, missing_ok=False, real=Path.unlink):
        if path == Path(stuck):
            raise PermissionError(13, "Permission denied", stuck)
        real(path, missing_ok)

    replace_in(TEMPLATE, SETTINGS)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", unlink)
        assert f"Couldn't change {stuck}" in upgrade().stderr
    assert (upgrade().exit_code, read_stack(CONVERTED).app, files().keys() & RECORDED) == (0, "shop.main:app", set())


def test_the_record_can_remove_nothing_but_the_librarys_files():
    recorded = RECORDED | {"app.py": Path("app.py").read_text().split("\n")}
    Path(".crux-baseline.json").write_text(json.dumps({"files": recorded}))
    assert (upgrade().exit_code, Path("app.py").exists()) == (0, True)
