import pytest

from tests.deploy.ministack import running
from tests.deploy.project import ADDITIONS, SAM, initialize


@pytest.fixture(scope="session")
def ministack(tmp_path_factory):
    with running(tmp_path_factory.mktemp("ministack")) as server:
        yield server


@pytest.fixture(scope="session")
def project(tmp_path_factory, ministack):
    """A new project that passed its own checks as written, then was added to and built."""
    project = initialize(tmp_path_factory.mktemp("new user"), ministack)
    assert "2 passed" in project.run("make", "test").stdout
    project.run(SAM, "validate", "--lint")
    for name, text in ADDITIONS.items():
        project.append(name, text)
    project.target()
    project.run(SAM, "build")
    return project


@pytest.fixture(scope="session")
def stack(project):
    """That project, deployed with API keys."""
    return project.deploy("shop", Auth="ApiKey")


@pytest.fixture(scope="session")
def bearer(stack):
    """The Authorization header of a key that may emit anything, and use runs and machines."""
    return "Bearer " + stack.keys("create", "--name", "test", "--allow", "**", "--grant", "runs", "--grant", "machines")
