"""A batch knows when it is full without reading its events for each new one."""

import pytest

from crux_cloud import App, Batch
from tests.flow.test_batch_and_debounce import declare, emit, outputs
from tests.support import kind_of


def entries_read(cloud, read):
    def count(_request, send):
        reply = send()
        read.extend(item for item in reply.get("Items", ()) if item.get("kind") == {"S": "entry"})
        return reply

    return cloud.intercept(count)


@pytest.mark.parametrize(("size", "gap"), [(100, 0), (60, "5m")])
def test_an_event_is_read_a_few_times_in_a_batch_of_any_size(app, cloud, size, gap):
    """With gaps, the sweeper also makes a due check of each event."""
    declare(app, batch=Batch(size, "1d"))
    with entries_read(cloud, read := []):
        for n in range(size):
            cloud.advance(gap)
            emit(app, n)
        cloud.drain()
    assert (outputs(app), len(read) / size < 15) == ([list(range(size))], True)


def test_a_record_that_comes_twice_neither_closes_a_batch_nor_keeps_it_open(app, cloud):
    declare(app, batch=Batch(6, "1d"))
    for n in range(6):
        assert outputs(app) == []
        emit(app, n)
        records = cloud.take_records()
        for _ in range(2):
            cloud.invoke("relay", {"Records": records})
            cloud.drain()
    assert outputs(app) == [list(range(6))]


def test_the_sweeper_counts_an_event_whose_record_was_lost(app, cloud):
    declare(app, batch=Batch(4, "1d"))
    for n in range(4):
        emit(app, n)
        records = cloud.take_records()
        cloud.invoke("relay", {"Records": [each for each in records if n != 2 or kind_of(each) != "entry"]})
        cloud.drain()
    cloud.advance("20m")
    assert outputs(app) == [[0, 1, 2, 3]]


def test_large_events_that_come_one_at_a_time_close_a_batch_early(app, cloud):
    declare(app, batch=Batch(100, "1d"))
    for n in range(4):
        emit(app, n, text="x" * 1_100_000)
        cloud.drain()
    assert outputs(app) == [[0, 1, 2]]


def test_a_smaller_size_holds_from_the_next_event(app, cloud):
    declare(app, batch=Batch(100, "1d"))
    for n in range(3):
        emit(app, n)
        cloud.drain()
    declare(newer := App("test"), batch=Batch(4, "1d"))
    cloud.deploy(newer)
    emit(newer, 3)
    cloud.drain()
    assert outputs(newer) == [[0, 1, 2, 3]]
