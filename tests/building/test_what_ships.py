"""Which of a project's own files are in the package, and that the same files give the same bytes."""

import os
import shutil

import pytest

from tests.building.conftest import APP, Folder, crux_yaml
from tests.building.wheels import copy_checkout, made_up_wheel

SECRETS = {"terraform.tfstate": "{}", "secrets.json": "{}", "data/local.db": "", ".env": "A=1", "data/.env": "A=1"}


@pytest.mark.parametrize("repository", ["none", "its own", "an outer one", "one that ignores it"])
def test_what_git_ignores_stays_behind_and_all_else_ships(project, repository):
    project.write(SECRETS | {".gitignore": "*.tfstate\r\nsecrets.json\r\nprivate/\r\n", "data/.gitignore": "*.db\n"})
    project.write({"infra/names.py": "", "data/prices é.csv": "", "env/pyvenv.cfg": "", "env/lib/module.py": ""})
    project.write({"app.py": f"import infra.names\n{APP}", "samconfig.toml": "", "cdk.out/asset.zip": ""})
    (project.path / "settings.json").symlink_to("secrets.json")
    (project.path / "prices.csv").symlink_to("data/prices é.csv")
    project.write({"private/production.json": "{}"})
    (project.path / "production.json").symlink_to("private/production.json")
    (project.path / "conf").symlink_to("private")
    (project.path / "data/loop").symlink_to("..")
    if repository != "none":
        project.run("git", "init", "." if repository == "its own" else "..")
    if repository == "one that ignores it":
        project.write({"../.gitignore": "shop/\n*.pem\n", "key.pem": ""})

    assert "with app.py, data, infra, prices.csv, requirements.txt:" in project.build()
    assert {name for name in project.shipped if name.startswith(("data/", "infra/"))} == {
        "data/prices é.csv",
        "infra/names.py",
    }


def test_an_ignored_file_ships_if_it_is_named_and_must_then_exist(project):
    project.write({".gitignore": "models/\n*_pb2.py\n", "app.py": f"import order_pb2\n{APP}", "order_pb2.py": ""})
    project.write({"models/small.bin": "", "models/.env": "", ".well-known/key": "", "notes/draft.md": ""})
    assert "No module named 'order_pb2'" in (refusal := project.refusal()) and "!PATH" in refusal

    project.write({".cruxignore": "\ufeffnotes/\r\n!/models/\r\n!*_pb2.py\r\n!.well-known\r\n"})
    project.build()
    assert {"models/small.bin", "order_pb2.py", ".well-known/key"} <= project.shipped
    assert {"models/.env", "notes/draft.md"}.isdisjoint(project.shipped)

    shutil.rmtree(project.path / "models")
    assert "!models, and there is no such file" in project.refusal()


def test_a_submodule_and_a_linked_folder_ship_without_what_they_ignore(project):
    project.run("git", "init")
    project.write({"vendor/one/a.py": "", "vendor/one/key.pem": "", "vendor/one/.gitignore": "*.pem"})
    project.run("git", "init", "vendor/one")
    project.write({"../common/b.py": "", "../common/key.pem": "", "../common/.gitignore": "*.pem"})
    project.write({"../.gitignore": "private/", "../private/key": ""})
    (project.path / "common").symlink_to("../common")
    (project.path / "vendor/key").symlink_to("../../private/key")
    project.build()
    assert {name for name in project.shipped if name.startswith(("vendor/", "common/"))} == {
        "vendor/one/a.py",
        "common/b.py",
    }


@pytest.mark.parametrize("marker", [None, "", "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"])
def test_a_package_merges_with_a_requirements_of_the_same_name(project, marker):
    files = {"acme/money/__init__.py": "", "README.md": "theirs"} | (
        {} if marker is None else {"acme/__init__.py": marker}
    )
    project.require(made_up_wheel(project.path / "wheels", "acme_money", files))
    project.write({"acme/orders/__init__.py": "import acme.money", "README.md": "ours"})
    project.write({"acme/__init__.py": "NAME = 'acme'", "app.py": f"from acme import NAME, orders\n{APP}"})
    project.build()
    assert {"acme/orders/__init__.py", "acme/money/__init__.py"} <= project.shipped
    assert project.shipped_text("README.md") == "ours"


@pytest.mark.parametrize(
    "own", ["typing_extensions.py", "typing_extensions/__init__.py", "pydantic.py", "pydantic/fields.py"]
)
def test_a_module_that_would_hide_a_requirements_or_be_hidden_is_refused(project, own):
    project.write({own: "MINE = 1"})
    assert f"{own} clashes" in project.refusal()


def test_a_repository_may_have_handlers_of_its_own(project):
    def handlers():
        project.build()
        resources = project.template["Resources"]
        return [resources[name]["Properties"]["Handler"] for name in ("ApiFunction", "WorkerFunction")]

    assert handlers() == ["handlers.api.handler", "handlers.worker.handler"]
    project.write({"handlers/api.py": "MINE = 1", "app.py": f"from handlers.api import MINE\n{APP}"})
    assert handlers() == ["crux_handlers.api.handler", "handlers.worker.handler"]
    project.write({"handlers/__init__.py": "MINE = 1"})
    assert handlers() == ["crux_handlers.api.handler", "crux_handlers.worker.handler"]


def test_the_same_files_give_the_same_bytes_anywhere_and_a_change_is_seen(project, tmp_path):
    project.write({"old.py": "", "run.sh": ""})
    (project.path / "run.sh").chmod(0o700)
    elsewhere = Folder(shutil.copytree(project.path, tmp_path / "else where", copy_function=shutil.copy))
    (elsewhere.path / "app.py").chmod(0o600)
    os.utime(elsewhere.path / "app.py", (1, 1))
    outputs = {each.build(): (each.archive.read_bytes(), str(each.template)) for each in (project, elsewhere)}
    project.build()
    assert list(outputs.values()) == [(project.archive.read_bytes(), str(project.template))]

    (requirements,) = project.path.glob(".aws-sam/crux/*.zip")
    before = requirements.stat().st_mtime_ns, project.shipped_text("crux_cloud/build.txt")
    (project.path / "old.py").unlink()
    project.build()
    assert "old.py" not in project.shipped
    assert (
        requirements.stat().st_mtime_ns == before[0],
        project.shipped_text("crux_cloud/build.txt") == before[1],
    ) == (True, False)


def test_crux_yaml_may_be_in_a_folder_below_the_code(project):
    stack = Folder(project.path / "deploy/flows")
    (project.path / "crux.yaml").unlink()
    project.write({"template.yaml": "Resources: {}", "deploy/flows/crux.yaml": crux_yaml()})
    stack.build()
    assert "app.py" in stack.shipped

    project.write({"crux.yaml": crux_yaml()})
    assert "template.yaml is here too" in project.refusal()


def test_this_repositorys_own_stack_builds_with_the_library_as_it_stands(tmp_path):
    checkout = Folder(copy_checkout(tmp_path / "checkout"))
    checkout.write({"crux.yaml": crux_yaml("examples.shop:app"), "crux_cloud/gone.py": ""})
    assert "with examples:" in checkout.build()
    (checkout.path / "crux_cloud/gone.py").rename(checkout.path / "crux_cloud/new.py")
    checkout.build()
    assert checkout.shipped & {"crux_cloud/gone.py", "crux_cloud/new.py"} == {"crux_cloud/new.py"}
