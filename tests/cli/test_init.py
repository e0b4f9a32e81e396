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
    assert "Default: app:app" in Path("shop/crux.yaml").read_text()
    assert not [path for path in Path("shop").rglob("*") if path.is_file() and "{{" in path.read_text()]
    result = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd="shop", capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["", "1shop", "my_shop", "my shop", "shop\n", "\x1b[2J", "é", "s" * 65])
def test_a_bad_name_writes_nothing(name):
    assert_refused(init(name), "can't name a stack")
    assert list(Path().iterdir()) == []


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def files():
    return {path.as_posix(): path.read_text() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("existing", "reason"),
    [
        ("shop", "is a file"),
        ("shop/crux.yaml", "has a crux-cloud project already"),
        ("shop/template.yaml", "crux init shop/flows --app"),
        ("shop/samconfig.toml", "belongs to another stack"),
        ("shop/pyproject.toml", "--app acme.flows:app"),
        ("shop/app.py", "--app acme.flows:app"),
    ],
)
def test_a_folder_that_has_a_stack_or_code_that_is_not_named_is_refused(existing, reason):
    write({existing: "mine"})
    assert_refused(init("shop"), reason)
    assert files() == {existing: "mine"}


def test_a_fresh_clone_gets_a_new_project_and_keeps_its_files(monkeypatch):
    write({"my_shop/README.md": "mine", "my_shop/.gitignore": "mine"})
    monkeypatch.chdir("my_shop")
    assert "Kept your .gitignore, README.md" in init(".").output
    assert (files()["README.md"], 'stack_name = "my-shop"' in files()["samconfig.toml"]) == ("mine", True)


@pytest.mark.parametrize(("python", "runtime"), [(">=3.11", "3.13"), ("~=3.12.0", "3.12"), (">=3.14", "3.14")])
def test_a_repository_gets_only_a_stack_and_a_module_for_its_app(python, runtime):
    before = {"pyproject.toml": f'[project]\nrequires-python = "{python}"', "src/acme/__init__.py": "", "Makefile": ""}
    write(before)
    result = init(".", "--app", "acme.flows:flows", "--name", "acme")
    added = {name: text for name, text in files().items() if before.get(name) != text}

    assert sorted(added) == [".cruxignore", "crux.yaml", "samconfig.toml", "src/acme/flows.py"]
    assert (f"Runtime: python{runtime}" in added["crux.yaml"], "\nflows = App(" in added["src/acme/flows.py"]) == (
        True,
        True,
    )
    assert f'uv add "crux-cloud @ {ROOT.as_uri()}"' in result.output


def test_a_stack_may_have_a_folder_of_its_own_beside_another_sam_application(installed_from):
    installed_from(None)  # The repository names the library already.
    before = {"requirements.txt": "crux-cloud @ https://example.com/c.whl", "acme.py": "", "template.yaml": ""}
    write(before | {".python-version": "3.12.4"})
    assert init("deploy/flows", "--app", "acme:app").exit_code == 0
    assert sorted(files().keys() - before.keys() - {".python-version"}) == [
        ".cruxignore",
        "deploy/flows/crux.yaml",
        "deploy/flows/samconfig.toml",
    ]
    assert "Runtime: python3.12" in files()["deploy/flows/crux.yaml"]


def test_an_app_in_a_member_of_a_workspace_is_found_and_gets_no_sample():
    write({"pyproject.toml": "", "packages/flows/pyproject.toml": "", "packages/flows/src/flows/app.py": "mine"})
    assert init(".", "--app", "flows.app:app", "--name", "flows").output.startswith(
        "Wrote crux.yaml, samconfig.toml, .cruxignore\n"
    )


def test_a_write_that_fails_leaves_nothing():
    write({"shop/tests": "a file, where a folder is needed"})
    assert_refused(init("shop"), "Couldn't write shop/tests/test_app.py")
    assert list(files()) == ["shop/tests"]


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
