"""A repository with uv, a `src/` layout and a FastAPI service adopts the library from a git URL."""

import json
import sys

from tests.building.wheels import copy_checkout
from tests.deploy.project import SAM, UV, Project
from tests.support import eventually

REPOSITORY = {
    "pyproject.toml": """
[project]
name = "acme"
version = "4.1"
requires-python = ">=3.11"
dependencies = ["fastapi"]

[dependency-groups]
dev = ["httpx"]

[build-system]
requires = ["uv_build"]
build-backend = "uv_build"
""",
    ".gitignore": ".venv/\n__pycache__/\nsecrets.json\n",
    "src/acme/__init__.py": "from importlib.metadata import version\n\nVERSION = version('acme')\n",
    "src/acme/secrets.json": "{}",
    "src/acme/api.py": "from fastapi import FastAPI\n\nservice = FastAPI()\n",
}
ROUTE = """
from acme.flows import app

@service.post("/orders/{order}/{news}")
def tell(order: str, news: str) -> list[str]:
    return list(app.emit(f"order.{news}", {"order": order}).run_ids)
"""
CALL = """
import sys
from fastapi.testclient import TestClient
from acme.api import service
print(TestClient(service).post(sys.argv[1]).text)
"""


def commit_all(project):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        project.run("git", *command)


def test_it_adopts_the_library_and_its_service_completes_a_run(tmp_path, ministack):
    commit_all(library := Project(copy_checkout(tmp_path / "library"), ministack))
    repository = Project(tmp_path / "acme", ministack)
    for name, text in REPOSITORY.items():
        repository.append(name, text)
    commit_all(repository)

    url = f"git+{library.folder.as_uri()}"
    repository.run(*UV, "add", "--python", sys.executable, f"crux-cloud @ {url}")
    repository.run(*UV, "add", "--dev", f"crux-cloud[local] @ {url}")
    repository.run("crux", "init", ".", "--app", "acme.flows:app")
    repository.append("src/acme/api.py", ROUTE)
    repository.target()
    built = repository.run("crux", "build").stdout
    assert ("Installing uv.lock" in built, "Imported acme.flows:app from the package" in built, "moto" in built) == (
        True,
        True,
        False,
    )
    assert (
        "secrets.json"
        not in repository.run("python", "-m", "zipfile", "-l", ".aws-sam/build/crux-functions.zip").stdout
    )
    assert ".aws-sam" not in repository.run("git", "status", "--short").stdout

    repository.run(SAM, "deploy", "--config-env", "staging")
    stack = repository.stack("acme-staging")

    def post(path):
        where = [f"CRUX_TABLE={stack.outputs['TableName']}", f"CRUX_BUCKET={stack.outputs['BucketName']}"]
        return json.loads(repository.run("env", *where, "python", "-c", CALL, path, user=stack.operator).stdout)

    (run_id,) = post("/orders/A1/placed")
    eventually(lambda: stack.crux("runs", "show", run_id)["status"] == "waiting", "the wait")
    post("/orders/A1/paid")
    eventually(lambda: stack.crux("runs", "show", run_id)["output"] == "paid", "the run's end")
