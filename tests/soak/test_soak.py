import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.soak.run import run_seed
from tests.soak.safeguards import without
from tests.soak.violations import ViolationError

# In these, an erasure races with a skewed emitter, the relay, a frozen worker and a batch that is closing.
RARE = [2254, 6414, 15270, 21198]
# In these, a survey meets other work, a bug fails both branches of a race, and two messages of a chat have one stamp.
RARE += [4752, 5929, 6312]
# In these, a chat's child is cancelled or dies while its reply is under way.
RARE += [5488, 8564]
# A frozen worker records its reply after its run has been cancelled, and the next has answered.
RARE += [320488]
# One person's erasure blanks a shared run that another's has left.
RARE += [4634]
# A frozen worker would give up the ticket with which its step is waiting for a rate.
RARE += [5253]
# A frozen worker would start a run with the data of one that has been erased.
RARE += [509]
# A subscriber emits just after the erasure of its event has read the table for the last time.
RARE += [361608]
# A step ends an attempt between two deaths, and a deploy edits the loser of a race in a run that is later undone.
RARE += [362594, 363068]
# A frozen worker would take a slot for a run that has ended, and a question in a race's loser gets its answer.
RARE += [364033, 364068]
# After a deploy, a retried run's fit is checked while another run has its slot.
RARE += [366953]
# A repair's child undoes the work of the one that it repeats, and the parent must not undo that again.
RARE += [371500]
# A shared run receives a new event of hers during her erasure by tag.
RARE += [374262]
# A frozen worker would blank the copy by which the next erasure knows her strings.
RARE += [374943]
# A run is repaired during its erasure, which reports it as live. A batch's run fails because its workers keep dying.
RARE += [379139, 379182]
# An erasure by tag cancels the run that is collecting a confined key's batch, and another run takes its place.
RARE += [383310]
# A map is retried after the erasure of a child whose output it had yet to read.
RARE += [383897]
# A run takes its key while the transaction that creates an older one is still open.
RARE += [386957]
# A run that one erasure has left as shared is judged owned by the next.
RARE += [387634]
# A repair moves a step to another branch, with its key, and the run is then undone.
RARE += [393329]
# A failed child is repaired, and so is its parent before the child has a worker.
RARE += [396612]
# A failure waits for the child of a race's loser to stop, and the run is then retried.
RARE += [411424]
# A tenant repairs a run whose first wait had timed out, and whose second had got an event.
RARE += [412210]
# A deploy removes the sleep that a race's branch is in, the branch wins, and a rollback brings the sleep back.
RARE += [421881]
# An older run of a key is skipped just after a newer has read its arrival, and by the clocks before that was created.
RARE += [422484]
# A message comes after its chat's end, but by the clocks before it, and the next message's run is quicker.
RARE += [443808]
# A deploy removes a step whose child a race has cancelled, and which had an undo. The run is later undone.
RARE += [445432]
# A worker that was frozen in a pause's queue turns back, and gives up the slot on which its run has since started.
RARE += [447231]
# A worker freezes just after it has recorded a step, which an erasure then keeps.
RARE += [450361]
# A worker that was frozen in an attempt frees the slot in which the step's next attempt is under way.
RARE += [450880]
# Seven workers die on a run in ten hours, and one meets a temporary fault.
RARE += [480835]


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(seed, marks=pytest.mark.slow) for seed in [*range(16, 100), *RARE])]
)
def test_the_promises_hold(seed):
    assert run_seed(seed)[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize("safeguard", ["scan-before-timeout", "first-writer-wins", "watchdog"])
def test_the_checker_notices_a_missing_safeguard(safeguard, monkeypatch):
    """Many seeds need these three. The others are needed by one seed in hundreds, so they are only scripted."""
    # Without the watchdog, the people's runs would be swept in vain for a week of simulated time.
    monkeypatch.setattr("tests.soak.people.producers", lambda _seed: [])
    with without(safeguard), pytest.raises(ViolationError) as violation:
        for seed in range(100):
            run_seed(seed)
    assert f"Faults(seed={seed})" in violation.value.__notes__[0]


@pytest.mark.slow
def test_a_seed_replays_exactly_in_any_process():
    command = [sys.executable, "-m", "tests.soak", "--seed", "4"]
    traces = {
        subprocess.check_output(command, cwd=Path(__file__).parents[2], env={**os.environ, "PYTHONHASHSEED": salt})
        for salt in "12"
    }
    assert traces == {run_seed(4)[0].trace().encode() + b"\n"}
    assert b"TransactWriteItems" in traces.pop()
