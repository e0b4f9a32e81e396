"""Times and memory, on this machine."""

import compileall
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import patch

from botocore.client import BaseClient

from benchmarks.job import warm_cloud
from benchmarks.load.network import objects_in
from crux_cloud import App
from crux_cloud._services.aws import aws_client
from crux_cloud._store.store import disconnect
from crux_cloud.testing import LocalCloud
from crux_cloud.testing._environment import dummy_account, environment
from crux_cloud.testing._lambda.functions import Function

JOBS = 50
ROOT = Path(__file__).parents[1]


def median_ms(fn, times=JOBS, clock=time.perf_counter):
    def timed():
        began = clock()
        fn()
        return clock() - began

    return statistics.median(timed() for _ in range(times)) * 1000


def local_job_ms():
    with warm_cloud() as (_, _, job):
        return median_ms(job)


def recorded_wait_us(waits=500):
    """Microseconds of CPU for a warm worker to replay one wait that has ended, in a loop of them."""
    app, times = App("replay"), []

    @app.workflow("loop")
    def loop(step, _):
        began = time.thread_time()
        for n in range(waits):
            step.wait_for_event(f"wait-{n}", "reply", match={"n": n})
        times.append(time.thread_time() - began)
        while True:
            step.sleep("nap", "1m")

    with LocalCloud(app) as cloud:
        loop.trigger()
        for n in range(waits):
            app.emit("reply", {"n": n})
        cloud.advance("30m")
    return statistics.median(times) / waits * 1e6


def emit_with_others_waiting(others):
    """The requests and the time of an emit that wakes one waiter."""
    with warm_cloud() as (app, cloud, _):
        waiter = app.workflow("waiter")(
            lambda step, job: step.wait_for_event("w", "reference.released", match={"job": job})
        )
        for job in range(others + 301):
            waiter.trigger(job)
        cloud.drain()
        jobs = iter(range(301))
        with cloud.record() as requests:
            assert app.emit("reference.released", {"job": next(jobs)}, idempotency_key="k").woken == 1
        return len(requests), median_ms(lambda: app.emit("reference.released", {"job": next(jobs)}), 300)


def engine_cpu_ms():
    """One job's CPU time in the engine and its handlers, its time in boto3, and its requests.

    LocalCloud skips most of boto3, so the job's requests are sent again through the real thing, to a process that
    only gives back the recorded answers.
    """
    spent, exchanges = [0.0], []

    def counting(fn, sign):
        def timed(*args, **options):
            began = time.thread_time()
            try:
                return fn(*args, **options)
            finally:
                spent[0] += sign * (time.thread_time() - began)

        return timed

    with warm_cloud() as (app, cloud, job):
        with cloud.intercept(lambda request, send: _recorded(exchanges, request, send)):
            job()
        real_start = Function._cold_start
        with (
            patch.object(Function, "_cold_start", lambda function: counting(real_start(function), 1)),
            patch.object(app, "emit", counting(app.emit, 1)),
            patch.object(BaseClient, "_make_api_call", counting(BaseClient._make_api_call, -1)),
        ):
            cloud.deploy(app)
            engine = median_ms(job, clock=lambda: spent[0])
    return engine, _boto3_ms(exchanges), len(exchanges)


def boto3_cost():
    """Milliseconds of CPU for a request, and for each JSON object in it or in its answer, from two sizes of request."""
    with warm_cloud() as (_, cloud, job):
        keys = [{"pk": {"S": f"run#{job()[0]}"}, "sk": {"S": "run"}} for _ in range(100)]
        exchanges = []
        with cloud.intercept(lambda request, send: _recorded(exchanges, request, send)):
            for some in (keys[:1], keys):
                aws_client("dynamodb").batch_get_item(RequestItems={cloud.table_name: {"Keys": some}})
    (small, few), (large, many) = ((_boto3_ms([each]), objects_in(*each[3:])) for each in exchanges)
    an_object = (large - small) / (many - few)
    return small - few * an_object, an_object


def _recorded(exchanges, request, send):
    names = request._client.meta.method_to_api_mapping
    exchanges.append((request.service, names, request.operation, request.params, reply := send()))
    return reply


def _boto3_ms(exchanges):
    answers = [
        json.dumps({k: v for k, v in reply.items() if k != "ResponseMetadata"}).encode() for *_, reply in exchanges
    ]

    class Recorded(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1
        sent = 0

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            answer = answers[Recorded.sent % len(answers)]
            Recorded.sent += 1
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

    calls = [
        (service, next(name for name in names if names[name] == operation), params)
        for service, names, operation, params, _ in exchanges
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), Recorded) as server:
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever)
        process.start()
        try:
            with environment(dummy_account() | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}):
                return median_ms(
                    lambda: [getattr(aws_client(s), name)(**params) for s, name, params in calls],
                    clock=time.thread_time,
                )
        finally:
            disconnect()
            process.kill()


COLD = """
import time
began = time.perf_counter()
{}
import pathlib, re
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print((time.perf_counter() - began) * 1000, int(peak) / 1024)
"""
BARE = "import boto3; boto3.client('dynamodb')"
WORKER = "import handlers.worker, crux_cloud._services.aws as aws; aws.aws_client('dynamodb')"


def cold_starts(times=15):
    """Milliseconds and megabytes of fresh processes: bare boto3, and the worker. They take turns."""
    for folder in ("crux_cloud", "examples", "handlers"):
        compileall.compile_dir(ROOT / folder, quiet=1)  # As the build does.
    with environment(dummy_account() | {"CRUX_APP": "examples.shop:app"}):
        rounds = [
            [
                subprocess.check_output([sys.executable, "-c", COLD.format(code)], cwd=ROOT, env=os.environ).split()
                for code in (BARE, WORKER)
            ]
            for _ in range(times + 1)
        ][1:]
    return [[statistics.median(float(each[which][figure]) for each in rounds) for figure in (0, 1)] for which in (0, 1)]
