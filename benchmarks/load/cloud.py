"""A local cloud whose functions take time, and have their concurrency and their share of a CPU.

At a `scale` of 50, everything that the whole load shares is a fiftieth of its size: the limits of the partitions, and
the number of each function's instances. Where that is no whole number, the instances run slower or faster to match.
"""

import gc
import zlib
from collections import deque
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from benchmarks.load.network import TRANSACTION, TimedNetwork
from crux_cloud._util import MINUTE
from crux_cloud.testing import Faults, LocalCloud
from crux_cloud.testing._simulator import Simulator
from crux_cloud.testing._simulator.scheduler import Invocation

MEGABYTES_A_CPU = 1769
COLD_START = 400
STREAM_POLL = 250


class Timed(Invocation):
    busy_until = 0.0
    cpu_share = 1.0
    slowdown = 1.0


class Pool:
    """The instances that one source of work may have."""

    def __init__(self, function, size):
        self.function = function
        self.instances = max(1, round(size))
        self.slowdown = self.instances / size if size else float("inf")
        self.is_off = not size
        self.busy = 0
        self.busy_millis = 0
        self.is_polling = False

    @property
    def has_room(self):
        return not (self.is_off or self.is_polling) and self.busy < self.instances


class Lane:
    """The records of one shard that one of its concurrent batches takes, in order."""

    def __init__(self):
        self.records = deque()
        self.is_busy = False
        self.polls_at = 0


class TimedSimulator(Simulator):
    def __init__(self, stack, faults, *, scale, concurrency, shards, boto3_cost):
        super().__init__(stack, faults)
        self.network = TimedNetwork(self.scheduler, stack.meter, scale, boto3_cost)
        (self._stream,) = stack.streams
        lanes = shards * concurrency.get("stream", int(self._stream._mapping["ParallelizationFactor"]))
        self._queues = {queue.resource.id: queue for queue in stack.queues}
        self.pools = {
            name: Pool(queue.function, concurrency.get(name, _cap_of(queue)) / scale)
            for name, queue in self._queues.items()
        }
        self.pools["stream"] = Pool(self._stream.function, lanes / scale)
        self.pools["schedule"] = Pool(stack.functions["sweeper"], concurrency.get("schedule", scale) / scale)
        self._lanes = [Lane() for _ in range(self.pools["stream"].instances)]
        self._sweep_at = stack.clock.now + MINUTE
        self._emitter = self._new_host("emitter")
        run = self.scheduler._run

        def timed_run(actor, resume):
            self.network.resumed()
            run(actor, resume)
            self.network.charge(actor.invocation)

        self.scheduler._run = timed_run

    def at(self, millis, fn):
        """Call `fn` then, as another service with CPUs enough."""
        attempt = partial(self._attempt, fn, tolerant=False)
        self.scheduler.spawn(Timed(self._emitter, None, 0), attempt, at=round(millis))

    @property
    def is_idle(self):
        now = self._stack.clock.now
        queues = (queue for name, queue in self._queues.items() if not self.pools[name].is_off)
        waiting = any(lane.records for lane in self._lanes) or len(self._stream) or any(q.is_due() for q in queues)
        return not (waiting or any(pool.busy for pool in self.pools.values()) or self._sweep_at <= now)

    def next_timer(self):
        times = [
            self.scheduler.next_due(),
            self._sweep_at,
            *(queue.next_due() for name, queue in self._queues.items() if not self.pools[name].is_off),
            *(lane.polls_at for lane in self._lanes if lane.records),
        ]
        return min((when for when in times if when is not None and when > self._stack.clock.now), default=None)

    def _start_what_is_due(self):
        now = self._stack.clock.now
        for record in self._stream.take():
            lane = self._lanes[zlib.crc32(repr(record["dynamodb"]["Keys"]).encode()) % len(self._lanes)]
            if not lane.records and not lane.is_busy:
                readable_at = now + TRANSACTION
                lane.polls_at = readable_at + (lane.polls_at - readable_at) % STREAM_POLL
            lane.records.append(record)
        for lane in self._lanes:
            if lane.records and not lane.is_busy and lane.polls_at <= now and self.pools["stream"].has_room:
                lane.is_busy = True
                self._invoke(self.pools["stream"], partial(self._relay_lane, lane))
        for name, queue in self._queues.items():
            if self.pools[name].has_room and queue.is_due():
                self._invoke(self.pools[name], queue.deliver)
        if self._sweep_at <= now and self.pools["schedule"].has_room:
            self._sweep_at = now + MINUTE - (now - self._sweep_at) % MINUTE
            self._invoke(self.pools["schedule"], self._stack.invoke_sweeper)

    def _relay_lane(self, lane):
        size = min(len(lane.records), int(self._stream._mapping["BatchSize"]))
        try:
            self._stream.function.invoke({"Records": [lane.records[number] for number in range(size)]})
            for _ in range(size):
                lane.records.popleft()
            self.network.wait_for_the_cpu(self.scheduler.current.invocation)
        finally:
            lane.is_busy, lane.polls_at = False, self._stack.clock.now

    def _invoke(self, pool, deliver):
        function, began = pool.function, self._stack.clock.now
        idle = self._idle_hosts[function.name]
        is_cold = not idle
        host = self._new_host(function.name) if is_cold else idle.pop()
        invocation = Timed(host, function.name, 0, began + function.timeout)
        invocation.cpu_share, invocation.slowdown = min(function.memory / MEGABYTES_A_CPU, 1), pool.slowdown
        invocation.busy_until = began + COLD_START * is_cold
        pool.busy, pool.is_polling = pool.busy + 1, True

        def invoke():
            pool.is_polling = False
            function.use(host.instances)
            if not self._attempt(deliver, tolerant=True):
                self.failed_invocations[function.name] += 1
            self.network.charge(invocation)
            self.network.wait_for_the_cpu(invocation)
            pool.busy, pool.busy_millis = pool.busy - 1, pool.busy_millis + self._stack.clock.now - began
            if not invocation.dead:
                idle.append(host)

        self.scheduler.spawn(invocation, invoke)


def _cap_of(queue):
    mappings = queue.function.triggers("SQS")
    return next(
        int(each["ScalingConfig"]["MaximumConcurrency"]) for each in mappings if each["Queue"] == queue.resource.arn
    )


@contextmanager
def timed_cloud(app, *, scale=1, concurrency=None, shards=4, boto3_cost=None, **options):
    """Gives the cloud and its simulator. `concurrency` overrides the template's, by the name of a queue.

    Under `stream` it has the batches of one shard, and under `schedule` a 1 scales the scheduled sweeper down too.
    """
    simulator = partial(
        TimedSimulator, scale=scale, concurrency=concurrency or {}, shards=shards, boto3_cost=boto3_cost
    )
    with (
        patch("crux_cloud.testing._cloud.Simulator", simulator),
        patch("crux_cloud.testing._account.requests.validate_parameters", lambda *_: None),  # The engine's is off.
        LocalCloud(app, faults=Faults.only(), max_invocations=10**7, **options) as cloud,
    ):
        gc.disable()  # Going through the whole emulated table would count as one function's CPU time.
        try:
            yield cloud, cloud._simulator
        finally:
            gc.enable()
