"""The one body of the soak's workflows, which carries out a generated program and notes what it sees.

It is written as a coroutine. In a plain workflow nothing that it awaits ever yields, so it is simply run to its end.
"""

import asyncio
import inspect
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, partial
from itertools import count

import boto3
from botocore.config import Config

from crux_cloud import Event, NonRetryableError, RunError, StepError, TransitionError, current_attempt


@dataclass
class Reached:
    """A wait, as a body met it."""

    spec: dict
    since: datetime | None
    had: frozenset
    may_be_dropped: bool


@dataclass
class Execution:
    run: str
    branch: str
    name: str
    invoked_in_turn: int
    began_in_turn: int


@dataclass
class Call:
    """Of a body, or of a step that has a limit."""

    run: str
    turn: int
    at: datetime
    invocation: object
    has_slot: bool = False
    is_paced: bool = False
    ended_in_turn: int = 0
    may_work: bool = True
    """A body that is only being checked against its records can do nothing."""

    @property
    def was_frozen(self):
        return self.invocation.function == "worker" and self.invocation.deadline is None


def payload_of(action, producer, number):
    fields = {"key": action["key"], "n": action["n"], "even": action["n"] % 2 == 0}
    return {"producer": producer, "number": number, "uid": f"{producer}/{number}", **fields}


def accepted(payload):
    return payload["n"] > 0


class Declined(Exception):
    pass


@dataclass
class Place:
    """One branch or task, as the program knows it."""

    label: str
    had: set
    """The ids of its events, and notes such as `lost RUN LABEL` for branches that were stopped with theirs."""
    may_be_dropped: bool = False
    tasks: count = field(default_factory=count)

    def below(self, label, may_be_dropped):
        return Place(f"{self.label}.{label}".lstrip("."), set(self.had), self.may_be_dropped or may_be_dropped)


async def done(result):
    return await result if inspect.isawaitable(result) else result


def to_the_end(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("a plain workflow yielded")


class Interpreter:
    def __init__(self, world, is_async):
        self.world, self.notes, self.is_async = world, world.notes, is_async

    def body(self):
        async def body(step, given):
            self.notes.bodies.append(self.call(step.run_id, may_work=step._branch.is_live))
            given = given.payload if isinstance(given, Event) else given
            given = given if isinstance(given, dict) else {"program": given}
            return await self.perform(step, given["program"], Place("", set(given.get("had", ()))))

        return body if self.is_async else lambda step, given: to_the_end(body(step, given))

    def call(self, run_id, **limits):
        scheduler = self.world.scheduler
        return Call(run_id, scheduler.turns, self.world.cloud.now, scheduler.current.invocation, **limits)

    async def perform(self, step, program, place):
        results = []
        for number, action in enumerate(program):
            where = (step.run_id, place.label, f"s{number}")
            results.append(await getattr(self, f"do_{action['do']}")(step, action, place, where))
            self.notes.seen[where].add(repr(results[-1]))
        return results

    async def do_run(self, step, action, _place, where):
        self.notes.runs[where] = chosen = action.get("options", [])
        every = {"undo": partial(self.undo, where), "at_most_once": True, "timeout": "30s", "raises": Declined}
        options = {name: value for name, value in every.items() if name in chosen}
        options |= {"limit": self.world.step_limits[action["limit"]]} if "limit" in action else {}
        try:
            if "declared" in chosen:
                return await done(self.world.app.step(name=where[2], **options)(self.execute)(where, action=action))
            return await done(step.run(where[2], self.execute, where, action, **options))
        except Declined as outcome:
            return outcome.args[0]
        except StepError as error:
            is_by_its_options = "at_most_once" in chosen or ("timeout" in chosen and error.attempts == 3)
            was_frozen = error.cause_type == "TimeoutError" and self.world.cloud.faults_injected["freeze"]
            if not (is_by_its_options or was_frozen):
                raise
            return error.code

    do_boom = do_run

    def execute(self, where, action):
        limit = action.get("limit")
        call = self.call(where[0], has_slot=limit in ("slots", "both"), is_paced=limit in ("rate", "both"))
        self.notes.limited_attempts += [call] if limit else []
        try:
            return self.attempt(where, action)
        finally:
            call.ended_in_turn = self.world.scheduler.turns

    def attempt(self, where, action):
        world = self.world
        self.notes.executions.append(Execution(*where, world.scheduler.current.invocation.began, world.scheduler.turns))
        self.notes.seen[(*where, "key")].add(current_attempt().key)
        world.tries[where] += 1
        if action["do"] == "boom" and where[0] not in world.mended:
            raise NonRetryableError("boom")
        if world.tries[where] <= action.get("failures", 0):
            raise Declined(len(self.notes.executions)) if "raises" in action["options"] else ValueError("try again")
        # A read of its own that needn't be consistent, as users' steps make.
        boto3_client().get_item(TableName=world.cloud.table_name, Key={"pk": {"S": "row"}, "sk": {"S": "p0/1"}})
        return len(self.notes.executions)

    def undo(self, where, result):
        self.notes.undone.append((where, result))
        if self.notes.undone.count((where, result)) == 1 and result % 4 == 0:
            raise ValueError("try again")

    async def do_sleep(self, step, action, _place, where):
        await done(step.sleep(where[2], action["seconds"]))

    async def do_progress(self, step, _action, _place, where):
        await done(step.progress(where[2]))

    async def do_emit(self, step, action, place, where):
        payload = payload_of(action, f"{step.run_id}:{place.label}", int(where[2][1:]))
        return (await done(step.emit(where[2], action["name"], payload))).id

    async def do_send(self, step, _action, _place, where):
        try:
            return (await done(step.send(where[2], self.world.machine, "1", "FLIP"))).event_id
        except TransitionError as error:
            raise AssertionError("the machine always takes FLIP") from error

    async def do_invoke(self, step, action, _place, where):
        try:
            return await done(step.invoke(where[2], self.world.workflows["plain"], action["program"]))
        except RunError as error:
            return error.code

    async def do_continue(self, step, action, place, _where):
        await done(step.continue_as_new({"program": action["program"], "had": sorted(place.had)}))

    def branches(self, action, place, name, may_be_dropped):
        """Each branch's function, and where each has got to."""
        places = {}

        def follow(number, step):
            places[number] = place.below(f"{name}[{number}]", may_be_dropped)
            coroutine = self.perform(step, action["branches"][number], places[number])
            return coroutine if self.is_async else to_the_end(coroutine)

        return [partial(follow, number) for number in range(len(action["branches"]))], places

    async def do_all(self, step, action, place, where):
        options = action.get("options", {})
        branches, places = self.branches(action, place, where[2], "fail_fast" in options)
        results = await done(step.all(where[2], branches, limit=action["limit"], **options))
        place.had.update(*(each.had for each in places.values()))
        return results

    async def do_race(self, step, action, place, where):
        branches, places = self.branches(action, place, where[2], may_be_dropped=True)
        winner, result = await done(step.race(where[2], {str(number): each for number, each in enumerate(branches)}))
        place.had.update(
            places[int(winner)].had, [f"lost {step.run_id} {place.below(f'{where[2]}[{1 - int(winner)}]', True).label}"]
        )
        return winner, result

    async def do_gather(self, step, action, place, _where):
        order = []

        async def follow(program, own):
            result = await self.perform(step, program, own)
            place.had.update(own.had)
            order.append(own.label)
            return result

        works = [partial(follow, each, place.below(f"task[{next(place.tasks)}]", True)) for each in action["branches"]]
        if action["how"] == "gather":
            return await asyncio.gather(*(work() for work in works)), order
        if action["how"] == "group":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(work()) for work in works]
            return [task.result() for task in tasks], order
        tasks = [asyncio.create_task(work()) for work in works]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            place.had.update(
                f"cancelled {step.run_id} {work.args[1].label}"
                for task, work in zip(tasks, works, strict=True)
                if task.cancel()
            )
        return [task.result() for task in ended], order

    async def do_ask(self, step, action, _place, where):
        question = await done(step.question(f"{where[2]}-question", returns=str if action["typed"] else None))
        self.notes.seen[(*where, "token")].add(question.token)
        if where not in self.notes.asked:
            self.notes.asked[where] = action
            for number, (how, seconds) in enumerate(action["replies"]):
                reply = {"do": "reply", "how": how, "token": question.token, "where": where}
                self.spawn(f"reply{len(self.notes.asked)}-{number}", [{"do": "pause", "seconds": seconds}, reply])
        try:
            options = {name: action[name] for name in ("timeout", "heartbeat")}
            answer = await done(step.wait_for_answer(where[2], question, **options))
        except StepError as error:
            return error.cause_message
        return answer and answer.value

    def spawn(self, producer, actions):
        self.world.cloud.spawn(partial(self.world.produce, producer, actions, [0]))

    async def do_wait(self, step, action, place, where):
        return [await self.wait(step, action, place, f"{where[2]}-{turn}") for turn in range(action["times"])]

    async def wait(self, step, spec, place, name):
        since = None
        if spec["since"] == "now" and spec["timeout"] in (None, 30):  # The other way to say "from now on".
            since = step.woken_at
        elif spec["since"] == "now":
            since = await done(step.now(f"{name}-since"))
        elif spec["since"] == "past":
            since = step.started_at - timedelta(hours=1)
        sources = [self.world.signals[each].when(accepted) if spec["predicate"] else each for each in spec["names"]]
        where = (step.run_id, place.label, name)
        if where not in self.notes.waits and name.endswith("-0"):
            pause = {"do": "pause", "seconds": spec["ambush_at_deadline"] and (spec["timeout"] or 0)}
            self.spawn(f"ambush{len(self.notes.waits)}", [pause] * bool(pause["seconds"]) + spec["ambush"])
        self.notes.seen[(*where, "since")].add(since)
        start = since and since - timedelta(microseconds=since.microsecond % 1000)  # Events have whole milliseconds.
        self.notes.waits[where] = Reached(spec, start, frozenset(place.had), place.may_be_dropped)
        event = await done(
            step.wait_for_event(name, sources, match=spec["match"], timeout=spec["timeout"], since=since)
        )
        self.notes.seen[where].add(repr(event and event.id))
        self.notes.resumed.setdefault(where, self.world.cloud.now)
        place.had.update([event.id] if event else [])
        return event and event.id


@cache
def boto3_client():
    """One for the process: making it takes longer than most steps."""
    return boto3.client("dynamodb", config=Config(retries={"mode": "legacy", "max_attempts": 50}))
