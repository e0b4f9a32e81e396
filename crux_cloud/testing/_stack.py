"""The stand-ins for a template's resources, wired together."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial

from crux_cloud._project import ACCOUNT, REGION, Json
from crux_cloud._util import RESERVED, to_datetime
from crux_cloud._workflows import Cron

from ._account import Account, Backend, Change, Emulator, Requests
from ._billing import Meter
from ._clock import Clock
from ._cloudformation import Resource, Template
from ._gateway import Gateway
from ._lambda import Builds, Function, Queue, Stream, Timers


class Stack:
    def __init__(
        self,
        template: Template,
        endpoint_url: str | None,
        clock: Clock,
        schedules: Callable[[], Mapping[str, Cron]],
    ) -> None:
        self.template = template
        self.clock = clock
        self.schedules = schedules
        self.on_dead_letter: Callable[[Resource, Json], None] = lambda _queue, _record: None
        self.meter = meter = Meter()
        account: Backend = Emulator(template, endpoint_url) if endpoint_url else Account(template, clock, meter)
        self.account = account
        self.requests = Requests(account, clock, meter)
        self.timers = Timers(clock, schedules)
        account.watchers[template.outputs["TableName"]].append(self.timers.track)
        account.watchers[template.outputs["TableName"]].append(self._count_run)
        self.functions = {name: Function(template, name, clock, meter) for name in template.functions()}
        self.builds = Builds(self.functions["worker"], clock)
        self.requests.answer_for_lambda = self.builds.answer_for
        self.gateway = Gateway(template, self.functions.values())
        self.streams: list[Stream] = []
        self.queues: list[Queue] = []
        for function in self.functions.values():
            for mapping in function.triggers("DynamoDB"):
                if (table := template.find(mapping["Stream"])) and "StreamSpecification" in table.properties:
                    view = table.properties["StreamSpecification"].get("StreamViewType", "NEW_AND_OLD_IMAGES")
                    self.streams.append(stream := Stream(function, mapping, view, clock))
                    account.watchers[table.name].append(stream.add)
            for mapping in function.triggers("SQS"):
                if source := template.find(mapping["Queue"]):
                    self.queues.append(queue := Queue(source, function, mapping, clock, partial(self._give_up, source)))
                    account.fed[source.ref] = queue
        self.sources: list[Stream | Queue] = [*self.queues, *self.streams]  # A queue is the quicker.

    def deliver_one(self) -> bool:
        """Invoke one function that has something due. False if none has."""
        return any(source.deliver() for source in self.sources) or self.account.collect() or self.sweep_if_due()

    def _count_run(self, change: Change) -> None:
        if not change.old and change.new and change.new.get("kind") == {"S": "run"}:
            self.meter.runs += not change.new.get("workflow", {}).get("S", "").startswith(RESERVED)

    def collect_all(self) -> None:
        while self.account.collect():
            pass

    def _give_up(self, queue: Resource, record: Json) -> None:
        self.on_dead_letter(queue, record)
        if target := self.template.find(queue.properties["RedrivePolicy"].get("deadLetterTargetArn")):
            self.account.dead_letter(target, record)

    def next_timer(self) -> int | None:
        with self.account.lock:
            timers = [self.timers.next_due(), *(queue.next_due() for queue in self.queues)]
        return min((when for when in timers if when is not None), default=None)

    def sweep_if_due(self) -> bool:
        if is_due := self.take_sweep():
            self.invoke_sweeper()
        return is_due

    def take_sweep(self) -> bool:
        with self.account.lock:
            return self.timers.take_sweep()

    def invoke_sweeper(self) -> None:
        event = {
            "version": "0",
            "id": str(uuid.uuid4()),
            "detail-type": "Scheduled Event",
            "source": "aws.events",
            "account": ACCOUNT,
            "region": REGION,
            "time": to_datetime(self.clock.now).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "resources": [],
            "detail": {},
        }
        self.functions["sweeper"].invoke(event)
