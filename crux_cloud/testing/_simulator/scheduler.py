"""Who runs next."""

import heapq
import math
import random
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from greenlet import GreenletExit, getcurrent, greenlet

from crux_cloud._store import Store
from crux_cloud._user_code import Interruption
from crux_cloud._util import ProcessClock, is_on_event_loop, use_clock
from crux_cloud.testing._clock import Clock
from crux_cloud.testing._lambda import Instance


class Killed(Interruption):
    """The process that this code was running in has died."""


class HostClock(ProcessClock):
    def __init__(self, scheduler: "Scheduler", skew: int) -> None:
        super().__init__(random.Random(scheduler.chance.random()))
        self._scheduler = scheduler
        self._skew = skew

    def local(self) -> int:
        return self._scheduler.clock.now + self._skew

    def pause(self, seconds: float) -> None:
        self._scheduler.give_way(math.ceil(seconds * 1000))


@dataclass(eq=False)
class Host:
    """One process: its clock, and what it remembers between invocations."""

    name: str
    clock: HostClock
    store: Store | None = None
    instances: list[Instance] = field(default_factory=list)


@dataclass(eq=False)
class Invocation:
    host: Host
    function: str | None
    began: int
    """The scheduler's count of turns when it began."""
    deadline: int | None = None
    dead: bool = False


@dataclass(eq=False)
class Actor:
    invocation: Invocation
    coroutine: Any = field(repr=False)


class Scheduler:
    """The test's own code is the main actor. The others run only while it gives way, drains or advances."""

    def __init__(self, clock: Clock, chance: random.Random, between_turns: Callable[[], None]) -> None:
        self.clock = clock
        self.chance = chance
        self.turns = 0
        self.main = self.current = Actor(Invocation(Host("test", HostClock(self, 0)), None, 0), getcurrent())
        self._between_turns = between_turns
        self._thread = threading.get_ident()
        self._ready: list[Actor] = []
        self._sleeping: list[tuple[int, int, Actor]] = []
        self._alive: dict[Actor, None] = {}
        self._numbers = count()
        self._last: Actor | None = None
        # Long stretches of one actor find other faults than constant switching does.
        self._stickiness = chance.choice([0, 0.5, 0.8, 0.95])
        # So does one actor that stands still while all the others finish.
        self._starvation = chance.choice([0, 0.03, 0.1, 0.2])
        self._starved: list[Actor] = []

    @property
    def in_charge(self) -> bool:
        """False in async code and on the app's own threads, whose requests are let through as they are."""
        return threading.get_ident() == self._thread and not is_on_event_loop()

    def spawn(
        self, invocation: Invocation, fn: Callable[[], object], context: Context | None = None, at: int = 0
    ) -> None:
        actor = Actor(invocation, greenlet(fn, self.main.coroutine))
        actor.coroutine.gr_context = context or Context()
        self._alive[actor] = None
        self._wake(actor, at)

    def give_way(self, millis: int = 0) -> None:
        if not self.in_charge:
            return
        actor = self.current
        if actor is self.main:
            # Time doesn't pass for the test unless it says so.
            for _ in range(self.chance.choice([0, 0, 1, 3, 10, 40])):
                if not self.turn():
                    break
            return
        if not millis and self.chance.random() < self._starvation:
            self._starved.append(actor)
        else:
            self._wake(actor, self.clock.now + millis)
        self.main.coroutine.switch()

    def turn(self) -> bool:
        """Let one actor go on to its next request. False if none can at this instant."""
        self._between_turns()
        while self._sleeping and self._sleeping[0][0] <= self.clock.now:
            self._ready.append(heapq.heappop(self._sleeping)[2])
        if self._starved and (not self._ready or self.chance.random() < 0.01):
            self._ready.append(self._starved.pop(self.chance.randrange(len(self._starved))))
        if not self._ready:
            return False
        sticks = self._last in self._ready and self.chance.random() < self._stickiness
        actor = self._last = self._last if sticks and self._last else self.chance.choice(self._ready)
        self._ready.remove(actor)
        self.turns += 1
        self._run(actor, actor.coroutine.switch)
        return True

    def next_due(self) -> int | None:
        return self._sleeping[0][0] if self._sleeping else None

    def side_by_side(self, tasks: Sequence[Callable[[], Any]], limit: int) -> list[Any]:
        """What the engine would do on threads."""
        if self.current is self.main or not self.in_charge:
            return [task() for task in tasks]
        parent, context, pending = self.current, copy_context(), deque(enumerate(tasks))
        results: list[Any] = [None] * len(tasks)
        errors: dict[int, BaseException] = {}
        working = min(limit, len(tasks))

        def work() -> None:
            nonlocal working
            while pending:
                number, task = pending.popleft()
                try:
                    results[number] = task()
                except GreenletExit:
                    raise
                except BaseException as error:
                    errors[number] = error
            working -= 1
            if not working:
                self._ready.append(parent)

        for _ in range(working):
            self.spawn(parent.invocation, work, context.copy())
        self.main.coroutine.switch()
        if errors:
            raise errors[min(errors)]
        return results

    def wait_for(self, invocation: Invocation, fn: Callable[[], object]) -> None:
        """Run `fn` in another process, and have the present actor stand still until that has ended."""
        caller = self.current

        def run() -> None:
            fn()
            self._ready.append(caller)

        self.spawn(invocation, run)
        self.main.coroutine.switch()

    def stop(self) -> None:
        """Unwind whatever is still under way."""
        for actor in reversed(list(self._alive)):
            actor.invocation.dead = True
            while actor.coroutine:
                self._run(actor, actor.coroutine.throw)

    def _wake(self, actor: Actor, at: int) -> None:
        if at > self.clock.now:
            heapq.heappush(self._sleeping, (at, next(self._numbers), actor))
        else:
            self._ready.append(actor)

    def _run(self, actor: Actor, resume: Callable[[], object]) -> None:
        self.become(actor)
        try:
            resume()
        finally:
            self.become(self.main)
            if actor.coroutine.dead:
                del self._alive[actor]

    def become(self, actor: Actor) -> None:
        self.current = actor
        use_clock(actor.invocation.host.clock)
