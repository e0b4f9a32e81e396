"""Checking new code against many live runs, which are copies of one real run's items. It takes real time."""

import time

from benchmarks.load.stored import copy_all
from crux_cloud import App
from crux_cloud._util import keep_requests_in_order
from crux_cloud.operations import Target, check_live_runs
from crux_cloud.testing import LocalCloud

SECONDS_A_REQUEST = 0.01


def _release(*first_steps):
    app = App("check")

    @app.workflow("order")
    def order(step, _):
        for name in [*first_steps, "price", "tax", "charge", "pack", "mail"]:
            step.run(name, str, name)
        step.sleep("nap", "7d")

    return app, order


def check(runs, boto3_cost):
    """The seconds and the requests that `crux check` takes, with code that fits none of the runs."""
    (app, order), (changed, _) = _release(), _release("fraud")

    def slowly(_request, send):
        done = time.thread_time() + boto3_cost.request / 1000
        while time.thread_time() < done:
            pass
        time.sleep(SECONDS_A_REQUEST)
        return send()

    with LocalCloud(app) as cloud:
        order.trigger()
        cloud.drain()
        copy_all(cloud, runs)
        keep_requests_in_order(in_order=False)
        with cloud.intercept(slowly), cloud.record() as requests:
            began = time.monotonic()
            report = check_live_runs(changed, Target("check", cloud.outputs, cloud.invoke, dict))
            seconds = time.monotonic() - began
        assert report["pinned"] == runs, report
        return seconds, len(requests)
