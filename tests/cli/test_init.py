import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from crux_cloud.cli._main import crux
from crux_cloud.cli._printable import printable
from crux_cloud.cli.commands.project import _requirement

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def installed_from(monkeypatch):
    def pretend(record):
        distribution = SimpleNamespace(read_text=lambda name: record and json.dumps(record))
        monkeypatch.setattr(_requirement, "distributions", lambda name: [distribution])

    return pretend


def init(*arguments):
    return CliRunner().invoke(crux, ["init", *arguments], catch_exceptions=False)


def requirement():
    return Path("shop/requirements.txt").read_text().splitlines()[-1]


def assert_refused(result, reason):
    assert result.exit_code == 1
    assert reason in result.stderr
    assert result.stderr.count("\n") == 1


def test_the_project_passes_its_own_tests():
    Path("shop").mkdir()
    assert init("shop").exit_code == 0

    assert requirement() == f"crux-cloud @ {ROOT.as_uri()}"
    assert "Default: app:app" in Path("shop/template.yaml").read_text()
    assert {path.name for path in Path("shop/handlers").iterdir()} == {path.name for path in ROOT.glob("handlers/*.py")}
    assert not [path for path in Path("shop").rglob("*") if path.is_file() and "{{name}}" in path.read_text()]
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="shop", capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["", ".", "1shop", "my_shop", "my shop", "a/b", "shop\n", "\x1b[2J", "é", "s" * 65])
def test_a_bad_name_writes_nothing(name):
    assert_refused(init(name), "can't name a stack")
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize("existing", ["shop", "shop/.keep"])
def test_nothing_is_overwritten(existing):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    assert_refused(init("shop"), "not an empty folder")
    assert [path for path in Path().rglob("*") if path.is_file()] == [Path(existing)]


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


@pytest.mark.parametrize(
    ("record", "source"),
    [
        ({"url": "https://me:secret@example.com/c.git", **GIT}, "git+https://example.com/c.git@abc123"),
        ({"url": "https://secret@example.com/c.git", **GIT}, "git+https://example.com/c.git@abc123"),
        ({"url": "https://${TOKEN}@example.com/c.git", **GIT}, "git+https://${TOKEN}@example.com/c.git@abc123"),
        ({"url": "ssh://git@example.com/c.git", **GIT}, "git+ssh://git@example.com/c.git@abc123"),
        ({"url": "file:///src/c", **GIT}, "git+file://localhost/src/c@abc123"),
        (
            {"url": "https://example.com/all.git", "subdirectory": "c", **GIT},
            "git+https://example.com/all.git@abc123#subdirectory=c",
        ),
        ({"url": "https://example.com/c.whl?token=secret", "archive_info": {}}, "https://example.com/c.whl"),
        ({"url": ROOT.as_uri(), "dir_info": {"editable": True}}, ROOT.as_uri()),
    ],
)
def test_the_requirement_points_to_where_the_library_came_from(installed_from, record, source):
    installed_from(record)
    assert "secret" not in init("shop").output
    assert requirement() == f"crux-cloud @ {source}"
    assert f"crux-cloud[local] @ {source}\n" in Path("shop/requirements-dev.txt").read_text()


@pytest.mark.parametrize("record", [None, {"dir_info": {}}, {"url": "file:///no/such.whl", "archive_info": {}}])
def test_an_unknown_source_must_be_given(installed_from, record):
    installed_from(record)
    assert_refused(init("shop"), "--requirement")
    assert list(Path().iterdir()) == []

    Path("my copy.whl").touch()
    assert init("shop", "--requirement", "my copy.whl").exit_code == 0
    assert requirement() == f"crux-cloud @ {Path.cwd().as_uri()}/my%20copy.whl"


@pytest.mark.parametrize(
    "text", ["", "crux-cloud", "crux-cloud==0.1.0", "https://example.com/c.whl\nother", "http://["]
)
def test_a_bare_name_or_a_malformed_url_is_refused(text):
    assert_refused(init("shop", "--requirement", text), "--requirement")
    assert list(Path().iterdir()) == []


def test_an_error_is_one_line_without_control_characters():
    assert printable("é\n\x1b[2J\u202e") == r"é\n\x1b[2J\u202e"


def test_without_the_extra_the_command_says_what_to_install():
    code = "import sys; sys.modules['click'] = None; from crux_cloud.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 1
    assert "[local] extra" in result.stderr
    assert result.stderr.count("\n") == 1
