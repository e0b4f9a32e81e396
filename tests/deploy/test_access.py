"""Who may do what, with IAM enforced, and a stack under a KMS key of the user's."""

import shutil

import pytest

from tests.deploy.project import SAM, Project
from tests.deploy.test_stack import approve_without_credentials, reaches
from tests.deploy.users import new_user, operators_statements

WITHOUT_THE_BUCKET = """
  DataAccess:
    Properties:
      PolicyDocument:
        Statement:
          - !Remove
            Effect: Allow
            Action: ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"]
            Resource: !Sub ${Bucket.Arn}/values/*
"""


@pytest.fixture(scope="module")
def signed(project):
    """The stack with its default, Auth=IAM."""
    return project.deploy("shop-iam")


def test_an_emitter_may_emit_and_nothing_else(signed, ministack):
    def emit(name, user):
        return signed.http("POST", f"/events/{name}", {"order": "D1"}, authorization=user)

    assert [emit("order.placed", user)[0] for user in (None, new_user(ministack))] == [403, 403]
    (run_id,) = emit("order.placed", signed.emitter)[1]["run_ids"]
    reaches(signed, signed.operator, run_id, "waiting")
    for method, path in (
        ("GET", f"/runs/{run_id}"),
        ("POST", f"/runs/{run_id}/cancel"),
        ("POST", "/workflows/file/runs"),
    ):
        assert signed.http(method, path, authorization=signed.emitter)[0] == 403
    assert emit("order.paid", signed.emitter)[1]["woken"] == 1
    assert reaches(signed, signed.operator, run_id, "completed")["output"] == "paid"

    find_url = f"from crux_cloud._services import stack_output; print(stack_output({signed.name!r}, 'ApiUrl'))"
    assert signed.project.run("python", "-c", find_url, user=signed.emitter).stdout.strip() == signed.outputs["ApiUrl"]


def test_a_question_is_answered_without_an_identity(signed):
    approve_without_credentials(signed, signed.operator)


def test_the_permissions_for_reading_show_a_run_and_cannot_cancel_it(signed, ministack):
    reader = new_user(ministack, statements=operators_statements(signed.id, signed.outputs, only="Read"))
    (run_id,) = signed.crux("emit", "order.placed", '{"order": "D2"}')["run_ids"]
    reaches(signed, signed.operator, run_id, "waiting")
    assert "D2" in signed.project.run("crux", "runs", "show", run_id, "--stack", signed.name, user=reader).stdout
    refused = signed.project.attempt("crux", "runs", "cancel", run_id, "--stack", signed.name, user=reader)
    assert (refused.returncode, "not authorized" in refused.stderr) == (4, True), refused.stderr
    signed.command("runs", "cancel", run_id)
    reaches(signed, signed.operator, run_id, "cancelled")


def test_verify_signs_and_passes_again_once_the_stack_is_under_a_key(signed, ministack):
    code, checks = signed.verify()
    assert (code, checks["signing"]["ok"], "IAM identity" in checks["https"]["detail"]) == (0, True, True)
    assert "key" not in checks
    (run_id,) = signed.crux("emit", "order.placed", '{"order": "K1"}')["run_ids"]
    reaches(signed, signed.operator, run_id, "waiting")
    resources = signed.physical_ids()

    key = ministack.client("kms").create_key()["KeyMetadata"]["Arn"]
    keyed = signed.project.deploy(signed.name, KmsKeyArn=key)
    assert keyed.physical_ids() == resources
    keyed.encrypt_buckets()
    code, checks = keyed.verify()
    assert (code, checks["key"]["ok"]) == (0, True)
    keyed.crux("emit", "order.paid", '{"order": "K1"}')
    assert reaches(keyed, keyed.operator, run_id, "completed")["output"] == "paid"


def test_a_role_that_lacks_a_grant_is_denied_and_verify_fails(project, tmp_path, ministack):
    lacking = Project(shutil.copytree(project.folder, tmp_path / "shop", symlinks=True), ministack)
    lacking.append("crux.yaml", WITHOUT_THE_BUCKET)
    assert (
        "overrides the library's Resources.DataAccess.Properties.PolicyDocument" in lacking.run("crux", "build").stdout
    )
    stack = lacking.deploy("lacking", Auth="ApiKey")
    code, checks = stack.verify("--timeout", "10")
    assert (code, [name for name, check in checks.items() if check["ok"] is False]) == (5, ["signing"])
    assert "ApiRole may use the bucket" in checks["signing"]["detail"]


def test_crux_yaml_alone_cannot_be_deployed_over_a_stack(stack):
    resources = stack.physical_ids()
    for command in (["build"], ["deploy", "--template", "crux.yaml", "--no-confirm-changeset"]):
        assert stack.project.attempt(SAM, *command).returncode != 0
    assert stack.physical_ids() == resources
