"""The one thread that sleeps for every worker's timer in a process."""

import threading
from unittest.mock import patch

from crux_cloud._util import call_later


def test_a_timer_fires_although_a_later_one_was_set_first_and_a_cancelled_one_never_does():
    fired, has_fired = [], threading.Event()
    cancel_the_latest = call_later(3600, lambda: fired.append("latest"))
    call_later(0.2, lambda: fired.append("cancelled"))()
    call_later(0.3, has_fired.set)
    assert has_fired.wait(30)
    cancel_the_latest()
    assert fired == []


def test_a_timer_fires_once_a_thread_can_be_started_again():
    call_later(3600, list)()  # The sleeping thread itself must exist.
    was_refused, has_fired = threading.Event(), threading.Event()

    def refuse(_thread):
        was_refused.set()
        raise RuntimeError("can't start new thread")

    with patch.object(threading.Thread, "start", refuse):
        call_later(0, has_fired.set)
        assert was_refused.wait(30)
    assert has_fired.wait(30)
