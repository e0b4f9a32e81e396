"""The package works away from its checkout. Dependencies come from the test's own environment, offline."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
JOB = """
import sys
sys.path.insert(0, sys.argv[1])

import crux_cloud
from crux_cloud.testing import LocalCloud

assert crux_cloud.__file__.startswith(sys.argv[1])
app = crux_cloud.App("installed")

@app.workflow("greet", on="user.created")
def greet(step, event):
    step.sleep("pause", "1h")
    return event.payload

with LocalCloud(app) as cloud:
    (run_id,) = cloud.http("POST", "/events/user.created", json="hello").json()["run_ids"]
    cloud.advance("1h")
    print(app.runs.get(run_id).output)
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def wheel(source):
    # By way of an sdist, which so is shown to be complete too.
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("publish", [wheel, git_url])
def test_local_cloud_runs_from_an_install(publish, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("crux_cloud", "handlers", "infra"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "template.yaml"):
        shutil.copy(ROOT / file, source)

    url = publish(source)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, url, cwd=tmp_path)
    run("env", f"PYTHONPATH={site}", site / "bin/crux", "init", "shop", cwd=tmp_path)
    shutil.rmtree(source)

    assert source.as_posix() in (tmp_path / "shop/requirements.txt").read_text()
    assert (tmp_path / "shop/crux.yaml").exists()
    assert (tmp_path / "shop/.gitignore").exists()
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "crux_cloud"}
    assert (site / "crux_cloud" / "py.typed").exists()
    assert run(sys.executable, "-c", JOB, site, cwd=tmp_path).strip() == "hello"
