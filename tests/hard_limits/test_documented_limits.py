"""The limits of docs/limits.md. The caps are generous: they catch a blow-up, and time nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hard_limits.cases import CASES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces a cap on address space")


@pytest.fixture(scope="module")
def outcome_of():
    with subprocess.Popen(
        [sys.executable, "-m", "tests.hard_limits.capped"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},  # Otherwise each thread reserves 64 MB of the cap.
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as runner:

        def run(case):
            print(case, file=runner.stdin, flush=True)
            return next(line for line in map(json.loads, runner.stdout) if line.get("case") == case)

        yield run


SLOW = {"http_body_of_tiny_parts", "http_body_with_very_many_faults", "sharing_that_fits_is_accepted"}


@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=pytest.mark.slow) if case in SLOW else case for case in CASES]
)
def test_under_caps(outcome_of, case):
    outcome = outcome_of(case)
    assert outcome["exit"] == 0, outcome["said"]
