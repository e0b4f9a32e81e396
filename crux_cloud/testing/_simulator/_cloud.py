"""What `LocalCloud(app, faults=…)` gives: the same stack, with its functions interleaved and let down."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from itertools import count
from typing import Any, Self
from unittest.mock import patch

from crux_cloud.app import App
from crux_cloud.store import Store, _store
from crux_cloud.testing._cloud import LocalCloud
from crux_cloud.testing._faults import Faults
from crux_cloud.testing._functions import Function
from crux_cloud.testing._moto import Account
from crux_cloud.testing._simulator._network import Network
from crux_cloud.testing._simulator._scheduler import Host, HostClock, Invocation, Killed, Scheduler
from crux_cloud.testing._simulator._trace import Trace
from crux_cloud.testing._stream import Stream
from crux_cloud.testing._template import Json
from crux_cloud.values import _parallel
from crux_cloud.values._calling import call_body, check_function
from crux_cloud.values._durations import HOUR, MINUTE, SECOND, Duration, to_millis
from crux_cloud.values._errors import ConfigError, CruxError

# Ids hold the time, and choose shards, so a seed replays only from the same start.
_START = datetime(2030, 1, 1, tzinfo=UTC)
_LINES_IN_A_FAILURE = 80
_TURNS_AN_INVOCATION = 20
_STREAM_TRIES = 10


class SimulatedCloud(LocalCloud):
    """Retries, held messages and recovery all take time, so `advance` generously before you assert."""

    _functions_overlap = True

    def __init__(self, app: App, *, faults: Faults, start: datetime | None = None, **options: Any) -> None:
        if options.get("endpoint_url"):
            raise ConfigError("faults= needs the built-in emulator, so it can't go with endpoint_url=.")
        super().__init__(app, start=start or _START, **options)
        self._first_faults = faults
        self._fault: BaseException | None = None
        self.failed_invocations: Counter[str] = Counter()

    def __enter__(self) -> Self:
        super().__enter__()
        self._own = stack = ExitStack()
        stack.enter_context(self.intercept(self._network.carry))
        stack.enter_context(patch.object(_parallel, "runner", self.scheduler.side_by_side))
        stack.enter_context(patch.object(_store, "open_store", self._store_of_this_host))
        stack.callback(self.scheduler.stop)
        self.scheduler.become(self.scheduler.main)
        return self

    def __exit__(self, *outcome: object) -> None:
        error = outcome[1] if outcome and isinstance(outcome[1], BaseException) else self._fault
        if error:
            error.add_note(self.report())
        try:
            self._own.close()
        finally:
            super().__exit__()
        if error is self._fault and error:
            raise error

    @property
    def faults(self) -> Faults:
        """Assign to it to change the rates from now on."""
        return self._trace.faults

    @faults.setter
    def faults(self, faults: Faults) -> None:
        self._trace.faults = faults

    @property
    def faults_injected(self) -> Counter[str]:
        return Counter(self._trace.injected)

    def trace(self) -> str:
        """The latest requests and faults, a line each."""
        return self._trace.show()

    def report(self) -> str:
        last = self._trace.show(_LINES_IN_A_FAILURE)
        return f"Under Faults(seed={self._first_faults.seed}). The last of its trace:\n{last}"

    def spawn(self, fn: Callable[[], object]) -> None:
        """Run `fn` beside the functions, as another service that emits. If it crashes, it is called again."""
        check_function(fn, "What cloud.spawn is given", may_be_async=False)
        host = self._new_host("emitter")

        def keep_alive() -> None:
            if not self._attempt(partial(call_body, "What cloud.spawn is given", fn), tolerant=False):
                self.scheduler.spawn(
                    Invocation(host, None, self.scheduler.turns), keep_alive, at=self._clock.now + SECOND
                )

        self.scheduler.spawn(Invocation(host, None, self.scheduler.turns), keep_alive)

    def sleep(self, duration: Duration) -> None:
        """In a function given to `spawn`: let the cloud's time pass."""
        if self.scheduler.current is self.scheduler.main:
            raise ConfigError("sleep() is for functions given to spawn(). The test itself uses advance().")
        self.scheduler.give_way(to_millis(duration))

    def deploy(self, app: App) -> None:
        super().deploy(app)
        self._idle_hosts.clear()

    def drain(self) -> None:
        """Run until everyone is finished or must wait for the clock. An engine fault raises."""
        self._check_open()
        for _ in range(self._max_invocations * _TURNS_AN_INVOCATION):
            if fault := self._fault:
                self._fault = None
                raise fault
            if not self.scheduler.turn():
                return
        raise CruxError("Still busy after very many requests at one instant: an endless loop?", code="endless_loop")

    def _build(self) -> None:
        super()._build()
        assert isinstance(self._account, Account)
        self.scheduler = Scheduler(self._clock, random.Random(self._first_faults.seed), self._start_what_is_due)
        self._trace = Trace(self.scheduler, self._first_faults)
        (run_queue,) = (queue.resource.ref for queue in self._queues if queue.function.name == "worker")
        self._network = Network(self._account, self.scheduler, self._trace, run_queue)
        self._numbers = count(1)
        self._idle_hosts: dict[str, list[Host]] = defaultdict(list)
        self._polling: set[object] = set()
        self._held: dict[Stream, list[tuple[int, int, int, Json]]] = {stream: [] for stream in self._streams}
        self._sweep_again_at: int | None = None

    def _next_timer(self) -> int | None:
        times = [
            self.scheduler.next_due(),
            self._timers.next_due(),
            self._sweep_again_at,
            *(queue.next_due() for queue in self._queues),
            *(held[0][0] for held in self._held.values() if held),
        ]
        return min((when for when in times if when is not None and when > self._clock.now), default=None)

    def _start_what_is_due(self) -> None:
        now = self._clock.now
        for stream, held in self._held.items():
            if stream.is_due() and not self._network.open:  # A transaction's records follow its end.
                self._hold(stream)
            if held and held[0][0] <= now:
                self._launch(stream, stream.function, partial(self._relay, stream))
        for queue in self._queues:
            if queue.is_due():
                self._launch(queue, queue.function, queue.deliver)
        if "sweeper" not in self._polling:
            is_repeat = self._sweep_again_at is not None and self._sweep_again_at <= now
            if self._timers.take_sweep() or is_repeat:
                self._sweep_again_at = None
                self._launch("sweeper", self._functions["sweeper"], partial(self._sweep_once, is_repeat))

    def _launch(self, source: object, function: Function, deliver: Callable[[], object]) -> None:
        """One poller a source waits for its turn at a time. Once it has its batch, the next can."""
        if source in self._polling:
            return
        self._polling.add(source)
        idle = self._idle_hosts[function.name]
        host = idle.pop(self.scheduler.chance.randrange(len(idle))) if idle else self._new_host(function.name)
        invocation = Invocation(host, function.name, self.scheduler.turns, self._clock.now + function.timeout)

        def invoke() -> None:
            if source != "sweeper":
                self._polling.discard(source)
            invocation.began = self.scheduler.turns
            function.use(host.handlers)
            if not self._attempt(deliver, tolerant=True):
                self.failed_invocations[function.name] += 1
            if not invocation.dead:
                idle.append(host)

        self.scheduler.spawn(invocation, invoke)

    def _attempt(self, fn: Callable[[], object], *, tolerant: bool) -> bool:
        """False if it died, or if it is a function that AWS let down and that will be tried again."""
        invocation = self.scheduler.current.invocation
        try:
            fn()
        except Killed:
            self._trace.note("died")
        except Exception as error:
            self._trace.note(f"raised {type(error).__name__}")
            if not (invocation.dead or (tolerant and isinstance(error, CruxError) and error.transient)):
                self._fault = self._fault or error
                return True
        else:
            return not invocation.dead
        return False

    def _hold(self, stream: Stream) -> None:
        befalls, chance = self._trace.befalls, self.scheduler.chance
        for record in stream.take():
            for _ in range(0 if befalls("lost_record") else 1 + befalls("duplicate")):
                at = self._clock.now + (chance.randrange(30 * SECOND) if befalls("delay") else 0)
                heapq.heappush(self._held[stream], (at, next(self._numbers), 1, record))

    def _relay(self, stream: Stream) -> None:
        held, chance = self._held[stream], self.scheduler.chance
        due: list[tuple[int, int, int, Json]] = []
        while held and held[0][0] <= self._clock.now and len(due) < 100:
            due.append(heapq.heappop(held))
        if len(due) > 1 and self._trace.befalls("reorder"):
            chance.shuffle(due)
        size = chance.choice([1, len(due), len(due)])
        for entry in due[size:]:
            heapq.heappush(held, entry)
        try:
            stream.function.invoke({"Records": [record for *_, record in due[:size]]})
        except BaseException:
            for _, number, tries, record in due[:size]:
                if tries <= _STREAM_TRIES:
                    heapq.heappush(held, (self._clock.now + SECOND, number, tries + 1, record))
            raise

    def _sweep_once(self, is_repeat: bool) -> None:
        """On AWS another comes every minute. Here one does only if this one may have missed a cron tick."""
        again = bool(self._app._engine.schedules)
        try:
            self._invoke_sweeper()
            again &= not is_repeat
        finally:
            self._polling.discard("sweeper")
            self._sweep_again_at = self._clock.now + MINUTE if again else None

    def _new_host(self, role: str) -> Host:
        chance = self.scheduler.chance
        most = chance.choice([500, 500, 500, 500, HOUR]) if self._trace.befalls("clock_skew") else 0
        return Host(f"{role}-{next(self._numbers)}", HostClock(self.scheduler, chance.randint(-most, most)))

    def _store_of_this_host(self, table: str, bucket: str | None) -> Store:
        host = self.scheduler.current.invocation.host
        host.store = host.store or Store.at(table, bucket)
        return host.store
