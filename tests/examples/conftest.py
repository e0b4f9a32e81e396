import pytest

from crux_cloud.testing import Faults


@pytest.fixture(params=[None, 1, 2, 3, 6], ids=lambda seed: f"seed-{seed}" if seed else "plain")
def faults(request):
    return request.param and Faults(seed=request.param)
