"""Projects for `crux build`, which installs from the package registry. `make test-deploy` runs these tests."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

import pytest

from crux_cloud._project import parse_yaml
from tests.building.wheels import librarys_wheel

APP = "from crux_cloud import App\napp = App('shop')\n"
THIS_PYTHON = "python{}.{}".format(*sys.version_info)
THIS_ARCHITECTURE = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
OTHER_ARCHITECTURE = {"arm64": "x86_64", "x86_64": "arm64"}[THIS_ARCHITECTURE]


def crux_yaml(app="app:app", runtime=THIS_PYTHON, architecture=THIS_ARCHITECTURE, function=""):
    settings = f"Runtime: {runtime}, Architectures: [{architecture}], {function}"
    return f"Parameters: {{App: {{Default: '{app}'}}}}\nGlobals: {{Function: {{{settings}}}}}\n"


@dataclass
class Folder:
    path: Path

    def write(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def require(self, *lines):
        with (self.path / "requirements.txt").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def attempt(self, *command, **variables):
        environment = os.environ | {"UV_PYTHON_DOWNLOADS": "never"} | variables
        return subprocess.run(command, cwd=self.path, env=environment, capture_output=True, text=True)

    def run(self, *command, **variables):
        result = self.attempt(*command, **variables)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def uv(self, *arguments):
        return self.run(sys.executable, "-m", "uv", *arguments)

    def build(self, *options, **variables):
        return self.run(sys.executable, "-P", "-m", "crux_cloud.cli", "build", *options, **variables)

    def refusal(self):
        result = self.attempt(sys.executable, "-P", "-m", "crux_cloud.cli", "build")
        assert (result.returncode, result.stderr.splitlines()[-1][:7]) == (1, "Error: "), result.stdout + result.stderr
        assert not (self.path / ".aws-sam/build/template.yaml").exists()
        return result.stderr

    @property
    def archive(self):
        return self.path / ".aws-sam/build/crux-functions.zip"

    @property
    def shipped(self):
        with ZipFile(self.archive) as archive:
            return {name for name in archive.namelist() if "__pycache__" not in name}

    def shipped_text(self, name):
        with ZipFile(self.archive) as archive:
            return archive.read(name).decode()

    @property
    def template(self):
        return parse_yaml((self.path / ".aws-sam/build/template.yaml").read_text(), "template.yaml")


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return librarys_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def project(tmp_path, wheel):
    """The least that builds. It is in no repository."""
    project = Folder(tmp_path / "shop")
    project.write({"crux.yaml": crux_yaml(), "app.py": APP, "requirements.txt": f"crux-cloud @ {wheel.as_uri()}\n"})
    return project
