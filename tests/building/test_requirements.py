"""Where the requirements come from: requirements.txt, pyproject.toml, uv.lock, workspaces and local folders."""

import os
import platform

import pytest

from tests.building.conftest import APP, Folder, crux_yaml
from tests.building.wheels import copy_release, librarys_wheel, made_up_wheel

BACKENDS = {
    "setuptools": "setuptools.build_meta",
    "hatchling": "hatchling.build",
    "uv_build": "uv_build",
}


def pyproject(name, *dependencies, backend="hatchling", more=""):
    build = f'[build-system]\nrequires = ["{backend}"]\nbuild-backend = "{BACKENDS[backend]}"\n' if backend else ""
    head = f'[project]\nname = "{name}"\nversion = "1.2"\nrequires-python = ">=3.11"\n'
    return f"{head}dependencies = {list(dependencies)}\n{build}{more}"


def package(name, folder, **options):
    """A local project with a data file, and a secret that git ignores."""
    source = f"{folder}/src/{name}"
    return {
        f"{folder}/pyproject.toml": pyproject(name, *options.pop("needs", ()), **options),
        f"{folder}/.gitignore": "secrets.json\n",
        f"{source}/__init__.py": f"from importlib.metadata import version\nVERSION = version('{name}')\n",
        f"{source}/prices.csv": "1",
        f"{source}/secrets.json": "{}",
    }


@pytest.fixture
def library(wheel):
    return f"crux-cloud @ {wheel.as_uri()}"


@pytest.fixture
def bare(project):
    for name in ("app.py", "requirements.txt"):
        (project.path / name).unlink()
    project.write({"crux.yaml": crux_yaml("acme.flows:app")})
    return project


@pytest.mark.parametrize("backend", BACKENDS)
def test_editable_folders_ship_as_they_are_now(bare, library, backend):
    bare.write(package("acme", ".", backend=backend) | package("common", "../common", backend=backend))
    bare.write({"src/acme/flows.py": f"import common, infra.names\n{APP}", "infra/names.py": ""})
    bare.write({"../common/src/common/old.py": "", "../common/tests/test_it.py": ""})
    bare.require("-e .", "-e ../common", library)
    os.utime(bare.path / "src/acme/secrets.json", (2**32, 2**32))  # From a machine whose clock is ahead.
    bare.build()
    (bare.path / "../common/src/common/old.py").unlink()
    bare.write({"../common/src/common/prices.csv": "2"})
    bare.build()

    own = {name for name in bare.shipped if name.startswith(("acme/", "common/", "src/", "tests/", "build/"))}
    assert own == {f"{name}/{file}" for name in ("acme", "common") for file in ("__init__.py", "prices.csv")} | {
        "acme/flows.py"
    }
    assert bare.shipped_text("common/prices.csv") == "2"
    assert [name for name in bare.shipped if name.endswith((".pth", "direct_url.json"))] == []


def test_a_workspaces_member_gets_the_locked_versions_and_nothing_for_development(bare, library):
    sources = '[tool.uv.sources]\ncommon = {workspace = true}\n[dependency-groups]\ndev = ["iniconfig"]\n'
    members = package("acme", "acme", needs=[library, "common", "idna"], backend="uv_build", more=sources)
    members |= package("common", "common") | package("other", "other", needs=["pluggy"])
    bare.write(members | {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["acme", "common", "other"]\n'})
    bare.write({"acme/src/acme/flows.py": f"import common, idna\n{APP}", "acme/crux.yaml": crux_yaml("acme.flows:app")})
    bare.uv("lock", "--upgrade-package", "idna==3.7")
    member = Folder(bare.path / "acme")

    assert "Installing ../uv.lock" in member.build()
    tops = {name.partition("/")[0] for name in member.shipped}
    assert {"acme", "common", "idna-3.7.dist-info"} <= tops
    assert tops.isdisjoint({"iniconfig", "other", "pluggy", "src"})
    assert not (bare.path / ".venv").exists()

    member.write({"pyproject.toml": pyproject("acme", library, "common", "idna>3.7", backend="uv_build", more=sources)})
    assert "Run `uv lock`" in member.refusal()


@pytest.mark.parametrize("backend", ["setuptools", None])
def test_a_pyproject_needs_no_lock_and_no_build_system(bare, library, backend):
    bare.write({"pyproject.toml": pyproject("acme", library, backend=backend), "src/acme/flows.py": APP})
    bare.write({"requirements.txt": "mkdocs\n", "poetry.lock": ""})
    output = bare.build()
    assert ("Installing pyproject.toml" in output, "poetry.lock isn't read" in output) == (True, True)
    assert "acme/flows.py" in bare.shipped
    bare.write({"acme": "#!/bin/sh"})
    assert "acme clashes" in bare.refusal()


def test_what_a_build_backend_generates_ships_although_git_ignores_it(bare, library):
    hook = "[tool.hatch.metadata]\nallow-direct-references = true\n"
    hook += "[tool.hatch.build.hooks.version]\npath = 'src/acme/_version.py'\n"
    bare.write(package("acme", ".", needs=[library], more=hook) | {".gitignore": "_version.py\nsecrets.json\n"})
    bare.write({"src/acme/flows.py": f"import acme._version\n{APP}"})
    for _ in range(2):
        bare.build()
        assert ("acme/_version.py" in bare.shipped, "acme/secrets.json" in bare.shipped) == (True, False)


@pytest.mark.parametrize("is_locked", [False, True])
def test_python_3_11_takes_the_wheels_that_its_glibc_does_and_no_newer(project, library, is_locked):
    def add(name, *minors):
        for minor in minors:
            tag = f"py3-none-manylinux_2_{minor}_{platform.machine()}"
            made_up_wheel(project.path / "wheels", name, {f"{name}.py": f"GLIBC = {minor}"}, tag)
        names.append(name)
        project.write({"requirements.txt": "\n".join(["--find-links wheels", *names])})
        if is_locked:
            settings = "[tool.uv]\nfind-links = ['wheels']\n"
            project.write({"pyproject.toml": pyproject("shop", *names, backend=None, more=settings)})
            project.uv("lock")

    names = [library]
    project.write({"crux.yaml": crux_yaml(runtime="python3.11")})
    add("made_up_between_glibcs", 24)
    add("made_up_for_either_glibc", 17, 28)
    project.build()
    assert [project.shipped_text(f"{name}.py") for name in names[1:]] == ["GLIBC = 24", "GLIBC = 17"]

    add("made_up_for_newer_glibc", 28)
    assert "made-up-for-newer-glibc" in (refusal := project.refusal()) and "another Runtime" in refusal


def test_the_functions_must_get_the_library_that_builds_them(project, tmp_path):
    project.write({"requirements.txt": "idna\n"})
    assert "don't install crux-cloud" in project.refusal()
    project.write({"requirements.txt": str(librarys_wheel(tmp_path, copy_release))})
    assert "install a crux-cloud 0.2.0" in project.refusal()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pyproject.toml": "[project\n"}, "pyproject.toml isn't valid TOML"),
        ({"requirements.txt": "./missing-folder\n"}, "missing-folder"),
        ({"crux.yaml": crux_yaml(runtime="python3.99")}, "Python 3.99 is needed to compile for Lambda"),
        ({"crux.yaml": crux_yaml(runtime="nodejs22.x")}, "make it one of python3.11"),
        ({"crux.yaml": ""}, "doesn't name the app"),
        ({"broken.py": "def broken(:\n"}, "broken.py"),
    ],
)
def test_a_project_that_cannot_be_installed_or_compiled_is_told_why(project, files, cause):
    project.write(files)
    assert cause in project.refusal()
