"""The real `crux dev`, as a child process on a free loopback port."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection

from tests.support import eventually

COMMAND = [sys.executable, "-m", "crux_cloud.cli", "dev"]


class Dev:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_text()

    def says(self, pattern):
        def has_ended_or_said_it():
            return self.process.poll() is not None or re.search(pattern, self.output)

        eventually(has_ended_or_said_it, pattern, self._log.read_text)
        found = re.search(pattern, self.output)
        assert found, self.output
        return found

    def request(self, method, path, payload=None, *, body=None, headers=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body if payload is None else json.dumps(payload), headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def trigger(self, workflow, payload=None):
        status, run = self.request("POST", f"/workflows/{workflow}/runs", payload)
        assert status < 300, run
        return run["id"]

    def reaches(self, run_id, status):
        def check():
            run = self.request("GET", f"/runs/{run_id}")[1]
            return run if run["status"] == status else None

        return eventually(check, f"run {run_id} {status}", self._log.read_text)


@contextmanager
def started(folder, *arguments, **variables):
    log = folder / "dev.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            [*COMMAND, "--port", "0", *arguments], cwd=folder, env=os.environ | variables, stdout=file, stderr=file
        )
    try:
        dev = Dev(process, log)
        dev.port = int(dev.says(r"Serving on http://127\.0\.0\.1:(\d+)")[1])
        yield dev
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()
