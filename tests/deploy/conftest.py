import pytest

from tests.building.conftest import wheel  # noqa: F401
from tests.deploy.ministack import running
from tests.deploy.project import ADDITIONS, SAM, initialize


@pytest.fixture(scope="session")
def ministack(tmp_path_factory):
    with running(tmp_path_factory.mktemp("ministack")) as server:
        yield server


@pytest.fixture(scope="session")
def project(tmp_path_factory, ministack, wheel):  # noqa: F811
    """A new project that passed its own checks as written, then was added to and built."""
    project = initialize(tmp_path_factory.mktemp("new user"), ministack, wheel)
    assert "2 passed" in project.run("make", "test").stdout
    for name, text in ADDITIONS.items():
        project.append(name, text)
    project.target()
    project.run("crux", "build")
    project.run(SAM, "validate", "--lint", "--template", ".aws-sam/build/template.yaml")
    return project


@pytest.fixture(scope="session")
def stack(project):
    """That project, deployed with API keys."""
    return project.deploy("shop", Auth="ApiKey")


@pytest.fixture(scope="session")
def bearer(stack):
    """The Authorization header of a key that may emit anything, and use runs and machines."""
    return "Bearer " + stack.keys("create", "--name", "test", "--allow", "**", "--grant", "runs", "--grant", "machines")
