"""The `local_cloud` fixture. Every pytest run imports this file, so moto is loaded only on first use."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ._cloud import LocalCloud


_CLOUD = pytest.StashKey["LocalCloud"]()


@pytest.fixture
def local_cloud(request: pytest.FixtureRequest) -> Iterator[Callable[..., "LocalCloud"]]:
    """`cloud = local_cloud(app)` enters a LocalCloud, which lasts until the test ends."""
    from ._cloud import LocalCloud

    with ExitStack() as stack:

        def enter(*args: Any, **options: Any) -> "LocalCloud":
            cloud = request.node.stash[_CLOUD] = stack.enter_context(LocalCloud(*args, **options))
            return cloud

        yield enter


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A fixture never sees its test's failure, so a simulator's seed and trace are added to it here."""
    try:
        return (yield)
    except Exception as error:
        if (cloud := item.stash.get(_CLOUD, None)) and (report := cloud.report()):
            error.add_note(report)
        raise
