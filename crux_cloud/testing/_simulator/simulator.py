"""The stack's functions, interleaved and let down."""

import heapq
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import count

from crux_cloud._errors import ConfigError, CruxError
from crux_cloud._project import Json
from crux_cloud._store import Resources, Store, use_stores
from crux_cloud._user_code import call_body, check_function
from crux_cloud._util import HOUR, MINUTE, SECOND, use_runner
from crux_cloud.testing._account import Account, chain
from crux_cloud.testing._faults import Faults
from crux_cloud.testing._lambda import Build, Function, Stream
from crux_cloud.testing._stack import Stack

from .network import Network
from .scheduler import Host, HostClock, Invocation, Killed, Scheduler
from .trace import Trace

_LINES_IN_A_FAILURE = 80
_TURNS_AN_INVOCATION = 20
_STREAM_TRIES = 10


class Simulator:
    """Inside `with`, the engine's threads, clocks and stores are those of the simulated hosts."""

    def __init__(self, stack: Stack, faults: Faults) -> None:
        assert isinstance(stack.account, Account)
        self._stack = stack
        self._seed = faults.seed
        self._fault: BaseException | None = None
        self.failed_invocations: Counter[str] = Counter()
        self.scheduler = Scheduler(stack.clock, random.Random(faults.seed), self._start_what_is_due)
        self.trace = Trace(self.scheduler, faults)
        (run_queue,) = (queue.resource.ref for queue in stack.queues if queue.function.name == "worker")
        self.network = Network(stack.account, self.scheduler, self.trace, run_queue)
        self._numbers = count(1)
        self._idle_hosts: dict[str, list[Host]] = defaultdict(list)
        self._polling: set[object] = set()
        self._held: dict[Stream, list[tuple[int, int, int, Json]]] = {stream: [] for stream in self._stack.streams}
        self._sweep_again_at: int | None = None

    def start(self) -> None:
        use_runner(self.scheduler.side_by_side)
        use_stores(self._store_of_this_host)
        self._stack.builds.invoke = self._invoke_build
        self.scheduler.become(self.scheduler.main)

    def stop(self, raised: BaseException | None) -> None:
        error = self._fault if raised is None else raised
        if error is not None:
            error.add_note(self.report())
        try:
            self.scheduler.stop()
        finally:
            use_runner()
            use_stores()
        if raised is None and error is not None:  # A fault of the engine's that no `drain` came to raise.
            raise error

    def report(self) -> str:
        last = self.trace.show(_LINES_IN_A_FAILURE)
        return f"Under Faults(seed={self._seed}). The last of its trace:\n{last}"

    def spawn(self, fn: Callable[[], object]) -> None:
        """Run `fn` beside the functions, as another service that emits. If it crashes, it is called again."""
        check_function(fn, "What cloud.spawn is given", may_be_async=False)
        host = self._new_host("emitter")

        def keep_alive() -> None:
            if not self._attempt(partial(call_body, "What cloud.spawn is given", fn), tolerant=False):
                self.scheduler.spawn(
                    Invocation(host, None, self.scheduler.turns), keep_alive, at=self._stack.clock.now + SECOND
                )

        self.scheduler.spawn(Invocation(host, None, self.scheduler.turns), keep_alive)

    def sleep(self, millis: int) -> None:
        if self.scheduler.current is self.scheduler.main:
            raise ConfigError("sleep() is for functions given to spawn(). The test itself uses advance().")
        self.scheduler.give_way(millis)

    def forget_hosts(self) -> None:
        self._idle_hosts.clear()

    def drain(self, max_invocations: int) -> None:
        """Run until everyone is finished or must wait for the clock. An engine fault raises."""
        for _ in range(max_invocations * _TURNS_AN_INVOCATION):
            if fault := self._fault:
                self._fault = None
                raise fault
            if not self.scheduler.turn():
                return
        raise CruxError("Still busy after very many requests at one instant: an endless loop?", code="endless_loop")

    def next_timer(self) -> int | None:
        times = [
            self.scheduler.next_due(),
            self._stack.timers.next_due(),
            self._sweep_again_at,
            *(queue.next_due() for queue in self._stack.queues),
            *(held[0][0] for held in self._held.values() if held),
        ]
        return min((when for when in times if when is not None and when > self._stack.clock.now), default=None)

    def _start_what_is_due(self) -> None:
        now = self._stack.clock.now
        for stream, held in self._held.items():
            if stream.is_due() and not self.network.open:  # A transaction's records follow its end.
                self._hold(stream)
            if held and held[0][0] <= now:
                self._launch(stream, stream.function, partial(self._relay, stream))
        for queue in self._stack.queues:
            if queue.is_due():
                self._launch(queue, queue.function, queue.deliver)
        if "sweeper" not in self._polling:
            is_repeat = self._sweep_again_at is not None and self._sweep_again_at <= now
            if self._stack.timers.take_sweep() or is_repeat:
                self._sweep_again_at = None
                self._launch("sweeper", self._stack.functions["sweeper"], self._sweep_once)

    def _launch(self, source: object, function: Function, deliver: Callable[[], object]) -> None:
        """One poller a source waits for its turn at a time. Once it has its batch, the next can."""
        if source in self._polling:
            return
        self._polling.add(source)
        idle = self._idle_hosts[function.name]
        invocation = self._new_invocation(function, idle)
        host = invocation.host

        def invoke() -> None:
            if source != "sweeper":
                self._polling.discard(source)
            invocation.began = self.scheduler.turns
            function.use(host.instances)
            if not self._attempt(deliver, tolerant=True):
                self.failed_invocations[function.name] += 1
            if not invocation.dead:
                idle.append(host)

        self.scheduler.spawn(invocation, invoke)

    def _new_invocation(self, function: Function, idle: list[Host]) -> Invocation:
        host = idle.pop(self.scheduler.chance.randrange(len(idle))) if idle else self._new_host(function.name)
        return Invocation(host, function.name, self.scheduler.turns, self._stack.clock.now + function.timeout)

    def _invoke_build(self, build: Build, event: Json) -> Json:
        """Run an earlier build on a host of its own, so that it and its caller can each die without the other."""
        worker = self._stack.functions["worker"]
        call = partial(worker.invoke_build, build, event=event, callers=chain.get())
        if self.scheduler.current is self.scheduler.main or not self.scheduler.in_charge:
            return {"result": call(build.idle)}
        idle = self._idle_hosts[f"{worker.name}:{build.number}"]
        invocation = self._new_invocation(worker, idle)
        results = []

        def invoke() -> None:
            if not self._attempt(lambda: results.append(call(invocation.host.instances)), tolerant=True):
                self.failed_invocations[worker.name] += 1
            if not invocation.dead:
                idle.append(invocation.host)

        self.scheduler.wait_for(invocation, invoke)
        return (
            {"result": results[0]} if results and not invocation.dead else {"error": {"errorType": "Runtime.ExitError"}}
        )

    def _attempt(self, fn: Callable[[], object], *, tolerant: bool) -> bool:
        """False if it died, or if it is a function that AWS let down and that will be tried again."""
        invocation = self.scheduler.current.invocation
        try:
            fn()
        except Killed:
            self.trace.note("died")
        except Exception as error:
            self.trace.note(f"raised {type(error).__name__}")
            if not (invocation.dead or (tolerant and isinstance(error, CruxError) and error.transient)):
                self._fault = self._fault or error
                return True
        else:
            return not invocation.dead
        return False

    def _hold(self, stream: Stream) -> None:
        befalls, chance = self.trace.befalls, self.scheduler.chance
        for record in stream.take():
            for _ in range(0 if befalls("lost_record") else 1 + befalls("duplicate")):
                at = self._stack.clock.now + (chance.randrange(30 * SECOND) if befalls("delay") else 0)
                heapq.heappush(self._held[stream], (at, next(self._numbers), 1, record))

    def _relay(self, stream: Stream) -> None:
        held, chance = self._held[stream], self.scheduler.chance
        due: list[tuple[int, int, int, Json]] = []
        while held and held[0][0] <= self._stack.clock.now and len(due) < 100:
            due.append(heapq.heappop(held))
        if len(due) > 1 and self.trace.befalls("reorder"):
            chance.shuffle(due)
        size = chance.choice([1, len(due), len(due)])
        for entry in due[size:]:
            heapq.heappush(held, entry)
        try:
            stream.function.invoke({"Records": [record for *_, record in due[:size]]})
        except BaseException:
            for _, number, tries, record in due[:size]:
                if tries <= _STREAM_TRIES:
                    heapq.heappush(held, (self._stack.clock.now + SECOND, number, tries + 1, record))
            raise

    def _sweep_once(self) -> None:
        """On AWS another comes every minute. Here one does only if this one fails, and may have missed a `cron=`."""
        again = bool(self._stack.schedules())
        try:
            self._stack.invoke_sweeper()
            again = False
        finally:
            self._polling.discard("sweeper")
            self._stack.timers.end_sweep()
            self._sweep_again_at = self._stack.clock.now + MINUTE if again else None

    def _new_host(self, role: str) -> Host:
        chance = self.scheduler.chance
        most = chance.choice([500, 500, 500, 500, HOUR]) if self.trace.befalls("clock_skew") else 0
        return Host(f"{role}-{next(self._numbers)}", HostClock(self.scheduler, chance.randint(-most, most)))

    def _store_of_this_host(self, resources: Resources) -> Store:
        host = self.scheduler.current.invocation.host
        host.store = host.store or Store.at(resources)
        return host.store
