"""The part of the soak in which schedules are put, replaced, deleted and erased just as they come due.

Every tick is in the first two hours. Each call of `put` has a number of its own, which is in its schedule's input. So a
run tells which call it came of, and the calls' times tell which runs there must be and which there mustn't.
"""

import json
import random
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from crux_cloud._app import runtime_of
from crux_cloud._background import due_schedules
from crux_cloud._workflows import Cron
from tests.soak.violations import SKEW, require
from tests.support import items

PREFIX = "scheduled"
DECLARED = f"crux.cron.{PREFIX}-cron"
START = datetime(2030, 1, 1, tzinfo=UTC)
TIMES = {"20,40 0 1 1 *": [20, 40], "20 0,1 1 1 *": [20, 80], "40 0 1 1 *": [40]}
"""The minutes at which each expression ticks."""
_WORKFLOWS = ["scheduled", "scheduled-async", "scheduled-keyed", "scheduled-limited"]
_LANDS_WITHIN = timedelta(minutes=1)
_NEVER = START + timedelta(days=365)


def producers(seed):
    """Two callers change the same schedule, or each its own. A third may change a workflow's `cron=`."""
    chance = random.Random(f"schedules {seed}")
    if chance.random() >= 1 / 6:
        return []

    def call(what, id_, at):
        workflow, is_large = chance.choice(_WORKFLOWS), chance.random() < 0.15
        cron = chance.choices(list(TIMES), [4, 1, 1])[0]
        return {"do": "schedules", "what": what, "id": id_, "at": at, "cron": cron, "of": workflow, "large": is_large}

    def near_a_tick():
        """The sweeper also looks four minutes before a tick, and again a minute after one that it has missed."""
        return chance.choice([1200, 1200, 2400]) + chance.choice([-240, -239.9, -100, -1, -0.1, 0, 0, 0.1, 1, 60, 300])

    def caller(id_, endings):
        whats = chance.choices(["put", "delete"], [3, 1], k=chance.randint(0, 2)) + chance.choice(endings)
        times = sorted(near_a_tick() for _ in whats)
        return [call("put", id_, 0), *(call(what, id_, at) for what, at in zip(whats, times, strict=True))]

    second = chance.choice(["first", "second"])
    endings = [[], [], ["delete"], *([["erase"]] * (second == "second"))]
    deploys = [call(chance.choice(["declare", "declare", "undeclare"]), DECLARED, near_a_tick())]
    return [caller("first", endings), caller(second, endings), deploys[: chance.randint(0, 1)]]


@dataclass
class Call:
    id: str
    cron: str | None
    """It is None if the call removes the schedule."""
    began: datetime
    returned: datetime | None = None
    job: str | None = None

    @property
    def is_over(self):
        return self.returned or self.began + 2 * _LANDS_WITHIN


class Schedules:
    def __init__(self, app, commits, seed):
        self.app, self.commits, self.cloud = app, commits, None
        self.calls = [Call(DECLARED, "20,40 0 1 1 *", START - _LANDS_WITHIN, START)]
        self.worked_at = {}
        chance = random.Random(f"sweeps {seed}")
        self._sweeps = {"CROWD": chance.choice([1, 1000]), "BATCH": chance.choice([1, 100])}
        app.workflow("scheduled")(self.body)
        app.workflow("scheduled-async")(self.async_body)
        app.workflow("scheduled-keyed", key=lambda given: given["id"], on_conflict="queue")(self.body)
        app.workflow("scheduled-limited", limit=app.limit("scheduled-slots", concurrency=1))(self.body)
        app.workflow("scheduled-cron", cron=self.calls[0].cron)(self.body)

    def begin(self, cloud):
        """While the cloud lasts, one schedule may count as a crowd, and as a full batch."""
        self.cloud = cloud
        cloud._exits.enter_context(patch.multiple(due_schedules, **self._sweeps))

    def work(self, run_id):
        self.worked_at.setdefault(run_id, self.cloud.now)

    def body(self, step, _):
        step.run("work", self.work, step.run_id)

    async def async_body(self, step, _):
        await step.run("work", self.work, step.run_id)

    def act(self, action):
        self.cloud.sleep(max(action["at"] - (self.cloud.now - START).total_seconds(), 0))
        id_, what = action["id"], action["what"]
        call = Call(id_, action["cron"] if what in ("put", "declare") else None, self.cloud.now)
        given = {"id": id_, "call": len(self.calls), "more": "." * 70_000 * action["large"]}
        tags = {"schedule": id_, "call": len(self.calls)}
        self.calls.append(call)
        declared = runtime_of(self.app).workflows.schedules
        match what:
            case "put":
                self.app.schedules.put(id_, action["of"], cron=call.cron, input=given, tags=tags)
            case "delete":
                self.app.schedules.delete(id_)
            case "erase":
                call.job = self.app.runs.erase(tags={"schedule": id_}, cancel=True).id
                return
            case "declare":
                declared["scheduled-cron"] = Cron(call.cron, "UTC")
                return
            case "undeclare":
                del declared["scheduled-cron"]
                return
        call.returned = self.cloud.now

    def check(self, is_prompt):
        for call in self.calls:
            if call.job:
                job = self.app.runs.get(call.job, steps=False)
                # The job's times are by other hosts' clocks. It leaves a schedule that seems newer than itself.
                puts = (each for each in self.calls if each.id == call.id and each.cron)
                is_certain = job.status == "completed" and all(each.is_over < call.began - SKEW for each in puts)
                call.returned = max(job.finished_at, call.began) + SKEW if is_certain else _NEVER
        fired = self._fired()
        twice = [tick for tick, times in Counter(fired.values()).items() if times > 1]
        require(not twice, "a tick gets one run at most", twice)
        for id_ in sorted({call.id for call in self.calls}):
            calls = [call for call in self.calls if call.id == id_]
            self._none_is_lost(calls, {tick for of, tick in fired.values() if of == id_}, is_prompt)
            self._the_last_call_stands(id_, calls)
        listed = [each.id for each in self.app.schedules.list()]
        stored = sorted(item["id"]["S"] for item in items(self.cloud, "schedule"))
        require(listed == stored, "a deleted schedule leaves nothing", stored)

    def _fired(self):
        """Check each run that wasn't withdrawn, and return by its id the schedule and the tick that it is for."""
        withdrawn = {each.old["id"] for each in self.commits if each.old.get("kind") == "run" and not each.new}
        fired = {}
        for commit in self.commits:
            run = commit.new
            if commit.old or run.get("kind") != "run" or not run["workflow"].startswith(PREFIX):
                continue
            if run["id"] in withdrawn:
                require(run["id"] not in self.worked_at, "a run that has begun is never withdrawn", run["id"])
                continue
            moved = (each.new for each in self.commits if each.turn == commit.turn and "schedule" in _kinds(each))
            schedule = next(
                (each for each in moved if run["id"] in (each.get("last_run"), each.get("early_run"))), None
            )
            require(schedule, "a run commits with its schedule", run["id"])
            tick = datetime.fromtimestamp(int(schedule["spent_until"]) / 1000, UTC)
            require(self.worked_at.get(run["id"], tick) >= tick - SKEW, "no run starts before its tick", run["id"])
            fired[run["id"]] = (schedule["id"], tick)
            if schedule["id"] == DECLARED:
                require(tick in _ticks(schedule["cron"]), "a run is for a tick", run["id"])
                continue
            call = self.calls[int(json.loads(run["tags"])["call"])]
            require(tick in _ticks(call.cron), "a run is for a tick", run["id"])
            later = (each for each in self.calls if each.id == call.id and each.began > call.is_over)
            ended = min((each.returned for each in later if each.returned), default=_NEVER)
            is_in_time = commit.at <= ended and tick <= ended + SKEW
            require(is_in_time, "no schedule fires once it has been replaced or deleted", run["id"])
        return fired

    def _none_is_lost(self, calls, ticks, is_prompt):
        """A tick is owed if the schedule had the same times from before the tick for as long as it may have waited."""
        for tick in sorted({tick for cron in TIMES for tick in _ticks(cron)}):
            settled = [call for call in calls if call.returned and call.returned < tick - SKEW]
            since = max((call.began for call in settled), default=None)
            waited_until = tick + timedelta(minutes=15) if is_prompt else _NEVER
            in_force = {call.cron for call in calls if since and call.is_over >= since and call.began < waited_until}
            if len(in_force) == 1 and None not in in_force and tick in _ticks(*in_force):
                is_served = tick in ticks or (not is_prompt and any(later > tick for later in ticks))
                require(is_served, "no tick is lost", calls[0].id, tick)

    def _the_last_call_stands(self, id_, calls):
        last_began = calls[-1].began
        may_stand = {call.cron for call in calls if call.is_over >= last_began or call.returned == _NEVER}
        schedule = self.app.schedules.get(id_)
        has_failed_to_erase = calls[-1].returned == _NEVER
        require((schedule and schedule.cron) in may_stand or has_failed_to_erase, "the last call stands", id_)
        if schedule and not schedule.is_declared:
            call = self.calls[schedule.input["call"]]
            is_whole = (schedule.cron, schedule.tags["call"]) == (call.cron, str(schedule.input["call"]))
            by_tag = [each.id for each in self.app.schedules.list(tags=schedule.tags)]
            require(is_whole and by_tag == [id_], "two puts at once leave one", id_)


def _kinds(commit):
    return {commit.old.get("kind"), commit.new.get("kind")}


def _ticks(cron):
    return [START + timedelta(minutes=minute) for minute in TIMES[cron]]
