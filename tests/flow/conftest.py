import pytest

from tests.support import items


@pytest.fixture
def tickets(cloud):
    """Gives the number of tickets that hold a slot, and of those that wait."""

    def count():
        kinds = [item["sk"]["S"][0] for item in items(cloud, "ticket")]
        return kinds.count("h"), kinds.count("w")

    return count
