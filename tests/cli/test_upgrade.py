import codecs
import json
import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from crux_cloud import App
from crux_cloud.cli._main import crux
from crux_cloud.cli.upgrading import Baseline, _plan, library_files
from crux_cloud.testing import LocalCloud

TEMPLATE = Path("template.yaml")
OWN = {
    "Parameters:\n": "  # Who pays.\n  CostCentre:\n    Type: String\n    Default: shop # For now.\n",
    "        # Add your own.\n": "        ORDERS: !Ref Orders # The app reads this.\n",
    "  # ==== END OF YOUR CODE'S SETTINGS ====\n": """
  # Ours, for the outbox.
  Orders:
    Type: AWS::Serverless::SimpleTable
    Properties:
      PrimaryKey: {Name: id, Type: String}
      # No backups yet.
""",
    "This one lets them call app.runs.list().\n": """\
          - Effect: Allow # For the outbox.
            Action: dynamodb:PutItem
            Resource: !GetAtt Orders.Arn
""",
    "                Resource: !GetAtt ApiLogs.Arn\n": (
        "              - {Effect: Allow, Action: 'xray:Put*', Resource: '*'}\n"
    ),
    "      Handler: handlers.api.handler\n": "      Environment:\n        Variables: {ORIGIN: shop.example}\n",
    "Outputs:\n": "  OrdersName:\n    Value: !Ref Orders\n",
}
SETTINGS = {
    "MemorySize: 512": "MemorySize: 1024 # Pandas.",
    "Timeout: 300": "Timeout: 600",
    "Runtime: python3.13": "Runtime: python3.12",
    "Default: app:app": "Default: shop.main:app",
}


@pytest.fixture(autouse=True)
def _in_a_project_of_the_first_release(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in Baseline.of_first_release().files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def upgrade(*arguments):
    return CliRunner().invoke(crux, ["upgrade", *arguments], catch_exceptions=False)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def edited(text, replacements):
    for old, new in replacements.items():
        assert old in text, old
        text = text.replace(old, new, 1)
    return text


def with_changes(changes):
    """The library's template, in which the timeout is a setting of the queues too."""
    moved = {
        old.replace("Timeout: 300", "Seconds: 300"): new.replace("Timeout: 600", "Seconds: 600")
        for old, new in changes.items()
    }
    return edited(library_files()["template.yaml"], moved)


def edit(replacements, path=TEMPLATE):
    path.write_text(edited(path.read_text(), replacements))


def next_release(monkeypatch, replacements):
    later = library_files()
    later["template.yaml"] = edited(later["template.yaml"], replacements)
    later["handlers/novel.py"] = later.pop("handlers/ingest.py")
    monkeypatch.setattr(_plan, "library_files", lambda: later)


def test_an_untouched_project_becomes_a_new_one():
    before = files()
    assert (upgrade("--check").exit_code, files()) == (5, before)
    assert upgrade().exit_code == 0
    upgraded = files()
    assert (upgrade("--check").exit_code, upgrade().output, files()) == (0, "The project is up to date.\n", upgraded)

    CliRunner().invoke(crux, ["init", "new"])
    assert upgraded == {name: Path("new", name).read_bytes() for name in upgraded}


def test_no_resource_is_renamed_or_replaced():
    def resources():
        document = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)
        return {(name, each["Type"]) for name, each in document["Resources"].items()}

    before = resources()
    upgrade()
    assert before <= resources()


@pytest.mark.parametrize(("start", "newline"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_settings_and_additions_stay_with_their_comments(start, newline):
    changes = SETTINGS | {anchor: anchor + addition for anchor, addition in OWN.items()}
    edit(changes)
    for name, content in files().items():
        Path(name).write_bytes(start + content.replace(b"\n", newline))

    result = upgrade()
    assert result.exit_code == 0, result.output
    assert TEMPLATE.read_bytes() == with_changes(changes).encode().replace(b"\n", newline)
    assert upgrade("--check").exit_code == 0


@pytest.mark.parametrize("cap", [" {MaximumConcurrency: 4}", "\n              MaximumConcurrency: 4"])
def test_a_cap_that_was_set_in_a_function_moves_to_the_settings(cap):
    edit({" {MaximumConcurrency: 200}": f"{cap} # A new account."})
    assert upgrade().exit_code == 0
    assert "      # A new account.\n      Workers: 4\n" in TEMPLATE.read_text()
    assert LocalCloud(App("shop"), template=TEMPLATE).outputs["MaximumConcurrency"] == "4,100,50,20"


@pytest.mark.parametrize("variables", [" {MODE: fast}", "\n          MODE: fast"])
def test_questions_get_their_routes_and_their_url_beside_the_workers_own_variables(variables):
    anchor = "      Handler: handlers.worker.handler\n"
    edit({anchor: f"{anchor}      Environment:\n        Variables:{variables}\n"})
    assert upgrade().exit_code == 0
    resources = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]
    assert resources["WorkerFunction"]["Properties"]["Environment"]["Variables"].keys() == {
        "MODE",
        "CRUX_API_URL",
        "CRUX_RUN_QUEUE_URL",
    }
    assert {"AnswerRoute", "AnswerErrorRoute", "HeartbeatRoute"} <= resources.keys()
    assert upgrade("--check").exit_code == 0


def test_a_list_in_brackets_gets_the_additions_of_both():
    edit({"[!Ref DataAccess]": "[!Ref DataAccess, arn:aws:iam::aws:policy/Ours] # Tracing."})
    assert upgrade().exit_code == 0
    role = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]["ApiRole"]["Properties"]
    assert sorted(role["ManagedPolicyArns"]) == ["AppAccess", "DataAccess", "arn:aws:iam::aws:policy/Ours"]
    assert "# Tracing." in TEMPLATE.read_text()


def test_another_indentation_is_no_edit():
    def meaning(text):
        return yaml.load(text, yaml.BaseLoader)

    TEMPLATE.write_text(yaml.serialize(yaml.compose(TEMPLATE.read_text()), indent=4, width=1000))
    assert upgrade().exit_code == 0
    assert meaning(TEMPLATE.read_text()) == meaning(library_files()["template.yaml"])


EDITS = {
    "Resources.ApiFunction": ("Timeout: 29", "Timeout: 10"),
    "Resources.Table": ("      BillingMode:", "      DeletionProtectionEnabled: true\n      BillingMode:"),
    "Resources.ApiRole": ("Action: ssm:GetParameter", "Action: ssm:Get*"),
    "Resources.RelayErrorsAlarm": ("Threshold: 5", "Threshold: 50"),
    "Outputs.IngestRoleName": ("  IngestRoleName:\n    Value: !Ref IngestRole\n", ""),
    "Globals.Function": ("CRUX_TABLE: !Ref Table", "CRUX_TABLE: legacy"),
    "Transform": ("Transform: AWS::Serverless-2016-10-31", "Transform: [Macro, AWS::Serverless-2016-10-31]"),
}


@pytest.mark.parametrize("part", EDITS)
@pytest.mark.parametrize("side", ["mine", "library"])
def test_an_edit_of_the_librarys_part_is_shown_and_changes_nothing_until_decided(part, side):
    old, new = EDITS[part]
    edit({old: new} | SETTINGS)
    before, result = files(), upgrade()
    assert (result.exit_code, files()) == (1, before)
    assert f"+++ {part} (mine)" in result.stdout
    assert re.search(rf"^[-+] *{re.escape((new or old).strip().splitlines()[0])}", result.stdout, re.MULTILINE)
    assert "--keep mine" in result.stderr

    assert upgrade("--keep", side).exit_code == 0
    librarys = with_changes(SETTINGS)
    if side == "library":
        assert TEMPLATE.read_text() == librarys
    else:
        assert (new in TEMPLATE.read_text(), TEMPLATE.read_text() != librarys) == (True, True)
        assert all(added in TEMPLATE.read_text() for added in ("CRUX_STACK_NAME", "kms:Decrypt", "IngestErrorsAlarm"))
    assert (upgrade().exit_code, upgrade("--check").exit_code) == (0, 0)


def test_each_edit_can_be_decided_and_is_asked_about_again_only_if_the_difference_changes(monkeypatch):
    edit(dict([EDITS["Resources.ApiFunction"], EDITS["Resources.Table"]]))
    edit({"load_app())": "load_app())  # Ours."}, Path("handlers/api.py"))
    assert upgrade("--keep", "Resources.Table=library").exit_code == 1
    assert "not a part that you have edited" in upgrade("--keep", "Resources.Tabel=mine").stderr
    assert upgrade("--keep", "mine", "--keep", "Resources.Table=library").exit_code == 0
    assert "DeletionProtection" not in TEMPLATE.read_text()

    edit({"Workers: 200": "Workers: 4"})
    next_release(monkeypatch, {"Ingest: 50": "Ingest: 60", "BatchSize: 100": "BatchSize: 500"})
    assert (upgrade("--check").exit_code, upgrade().exit_code) == (5, 0)
    assert all(each in TEMPLATE.read_text() for each in ("Timeout: 10", "Workers: 4", "Ingest: 60", "BatchSize: 500"))
    assert (Path("handlers/novel.py").exists(), Path("handlers/ingest.py").exists()) == (True, False)
    assert "# Ours." in Path("handlers/api.py").read_text()

    next_release(monkeypatch, {"Timeout: 29": "Timeout: 28"})
    assert "-      Timeout: 28\n+      Timeout: 10" in upgrade().stdout


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"  RelayErrorsAlarm:\n": "  IngestErrorsAlarm:\n    Type: AWS::SNS::Topic\n  RelayErrorsAlarm:\n"}, "Rename"),
        ({'Value: "1"': 'Value: "99"'}, "version 99"),
        ({"StackVersion:": "Version:"}, "no output StackVersion"),
        ({"Resources:\n": "Resources: [\n"}, "isn't valid YAML"),
        ({"Outputs:\n": "Resources: {}\nOutputs:\n"}, "each section once"),
    ],
)
def test_a_template_that_cannot_be_upgraded_is_left_as_it_is(change, cause):
    edit(change)
    before, result = files(), upgrade("--keep", "library")
    assert (result.exit_code, cause in result.stderr, files()) == (1, True, before)


def test_long_forms_are_no_edit_and_a_statement_beside_a_changed_one_stays():
    own = "              - {Effect: Allow, Action: 'ses:SendEmail', Resource: '*'}\n"
    logs = "Resource: !GetAtt ApiLogs.Arn\n"
    edit({logs: logs + own, "ssm:GetParameter": "ssm:Get*", "!GetAtt Table.Arn": "{'Fn::GetAtt': [Table, Arn]}"})
    assert "owns: Resources.ApiRole. " in upgrade().stderr
    upgrade("--keep", "library")
    assert (own in TEMPLATE.read_text(), "ssm:Get*" in TEMPLATE.read_text()) == (True, False)


def test_a_removal_cannot_be_kept_if_a_new_part_needs_what_was_removed():
    TEMPLATE.write_text(re.sub(".*HasAlarmTopic.*\n", "", TEMPLATE.read_text()))
    before, result = files(), upgrade("--keep", "mine")
    assert ("needs Conditions.HasAlarmTopic" in result.stderr, files()) == (True, before)


def test_a_write_that_fails_changes_nothing():
    Path("template.yaml.upgrading").mkdir()
    before, result = files(), upgrade()
    assert (result.exit_code, "Couldn't write" in result.stderr, files()) == (1, True, before)


def test_the_record_can_remove_nothing_but_the_librarys_files():
    upgrade()
    Path("app.py").write_text("mine")
    record = json.loads(Path(".crux-baseline.json").read_text())
    record["files"]["app.py"] = ["mine"]
    Path(".crux-baseline.json").write_text(json.dumps(record))
    assert (upgrade().exit_code, Path("app.py").read_text()) == (0, "mine")
