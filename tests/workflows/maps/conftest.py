import pytest

from crux_cloud._workflows.maps import layout
from tests.workflows.maps.support import Billing


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch, request):
    """A few items then take several pages."""
    if "whole_pages" not in request.node.name:
        monkeypatch.setattr(layout, "PAGE_SIZE", 3)


@pytest.fixture
def billing(app, cloud):
    return Billing().declare(app)
