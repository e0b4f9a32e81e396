"""A change that doesn't fit is deployed under a live run, with IAM enforced."""

import json

from tests.cli.released_project import replace_in
from tests.deploy.project import SAM, initialize
from tests.support import eventually

REVIEW = """
import os

@app.workflow("review")
def review(step, _):
    step.run("open", str, "old code")
    question = step.question("approve", returns=bool)
    step.run("ask", str, question.token)
    answer = step.wait_for_answer("approval", question)
    return step.run("close", lambda: ["old code", os.environ["REGION_NAME"], answer.value])
"""
PARAMETER = "Parameters:\n  RegionName: {Type: String, Default: north}\n"
VARIABLE = "REGION_NAME: !Ref RegionName"


def test_an_old_run_finishes_on_its_build_and_a_new_one_on_the_new_code(tmp_path, ministack, wheel):
    project = initialize(tmp_path, ministack, wheel)
    project.run("make", "test")
    project.append("app.py", REVIEW)
    replace_in(project.folder / "crux.yaml", {"Parameters:\n": PARAMETER, "# ORDERS: !Ref Orders": VARIABLE})
    project.target()
    project.run("crux", "build")
    stack = project.deploy("builds")
    stack.sweep()

    def when(run_id, status):
        return eventually(lambda: (run := stack.crux("runs", "show", run_id))["status"] == status and run, status)

    def start():
        run_id = stack.crux("runs", "start", "review")["id"]
        return run_id, next(step["result"] for step in when(run_id, "waiting")["steps"] if step["name"] == "ask")

    def finish(run_id, token):
        assert stack.http("POST", f"/answers/{token}", "perhaps")[0] == 422
        assert stack.http("POST", f"/answers/{token}", True)[0] == 202
        run = when(run_id, "completed")
        return run["output"], run["pinned_to"]

    def builds():
        return [(each["build"], each["status"]) for each in stack.crux("builds")["builds"]]

    old = start()
    assert stack.crux("check")["checked"] == 1

    # A parameter alone reaches the worker, as a build of its own.
    project.deploy("builds", RegionName="south")
    assert finish(*start()) == (["old code", "south", True], None)

    changes = {'    step.run("open"': '    step.run("fraud", int)\n    step.run("open"', "old code": "new code"}
    for before, after in changes.items():
        (project.folder / "app.py").write_text((project.folder / "app.py").read_text().replace(before, after))
    check = project.attempt("crux", "check", "--stack", stack.name, "--json", user=stack.operator)
    assert (check.returncode, json.loads(check.stdout)["pinned"]) == (5, 1)
    project.run("crux", "build")
    project.run(SAM, "validate", "--lint", "--template", ".aws-sam/build/template.yaml")
    project.deploy("builds", RegionName="south")
    assert builds() == [("3", "deployed"), ("2", "unneeded"), ("1", "needed")]
    assert stack.crux("builds", "prune") == {"builds": ["2"]}

    assert finish(*start()) == (["new code", "south", True], None)
    assert finish(*old) == (["old code", "north", True], "1")
    assert stack.crux("builds", "prune") == {"builds": ["1"]}

    # A repair brings the old run to the new code.
    stack.crux("runs", "retry", "--workflow", "review", "--until", "2999-01-01", "--from-step", "open", "--yes")
    assert [step["name"] for step in when(old[0], "waiting")["steps"]][:2] == ["fraud", "open"]
    checks = {each["name"]: each for each in stack.crux("doctor")["checks"]}
    assert checks["build"] == {"name": "build", "ok": True, "detail": "Runs go to build 3."}
