"""Very many schedules, on the simulator's clock."""

import pytest

from benchmarks.schedules import due_at_one_minute


@pytest.mark.slow
def test_100_000_schedules_for_one_minute_start_within_two():
    crowd = due_at_one_minute(100_000, scale=100)
    assert (crowd.started, crowd.repeated) == (100_000, 0)
    assert crowd.last_started < 120
