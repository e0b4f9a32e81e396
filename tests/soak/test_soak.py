import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak.checker import ViolationError
from tests.soak.run import run_seed
from tests.soak.safeguards import SAFEGUARDS

# A change to the engine's requests changes what each seed does. Find a new one with `--without NAME`.
CAUGHT_BY = {
    "settling-events": 128,
    "settling-waiters": 593,
    "seen-check": 235,
    "look-before-timeout": 5,
    "suspend-guard": 663,
    "first-writer-wins": 2,
    "watchdog": 0,
    "same-id-retry": 164,
}


@pytest.mark.parametrize("seed", range(100))
def test_the_promises_hold(seed):
    assert run_seed(seed)[1] > 0


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_the_checker_notices_a_missing_safeguard(safeguard):
    seed = CAUGHT_BY[safeguard]
    run_seed(seed)
    with SAFEGUARDS[safeguard](), pytest.raises(ViolationError) as violation:
        run_seed(seed)
    assert f"Faults(seed={seed})" in violation.value.__notes__[0]


def test_a_seed_replays_exactly_in_any_process():
    command = [sys.executable, "-m", "tests.soak", "--seed", "4"]
    traces = {
        subprocess.check_output(command, cwd=Path(__file__).parents[2], env={**os.environ, "PYTHONHASHSEED": salt})
        for salt in "12"
    }
    assert traces == {run_seed(4)[0].trace().encode() + b"\n"}
    assert b"TransactWriteItems" in traces.pop()
