"""From a seed: the faults, and what some producers do to an app that runs generated programs."""

import random
from dataclasses import dataclass, field, fields

from crux_cloud.testing import Faults
from tests.soak import chats, people
from tests.soak.edits.versions import Versions, generate_edit
from tests.soak.streams import part as streams
from tests.soak.tenants import keys, maps, middleware, plans, schedules

NAMES = ["a", "b"]
PEOPLE = ["adalovelace", "bobbytables"]
CROWDS = [55, 55, 55, 55, 100, 100, 300, 1000]
SLOW_TO_RECOVER = ("crash_before", "crash_after", "freeze", "late_write", "lost_record", "lost_message")


@dataclass
class Limits:
    run_slots: int = 1
    step_slots: int = 1
    interval: float = 1
    burst: int = 1


@dataclass
class Scenario:
    faults: Faults
    producers: list[list[dict]]
    is_async: bool = False
    limits: Limits = field(default_factory=Limits)
    versions: Versions | None = None

    @property
    def has_plans(self):
        return any(action["do"] == "plans" for actions in self.producers for action in actions)

    @property
    def has_maps(self):
        return any(action["do"] == "maps" for actions in self.producers for action in actions)

    @property
    def has_keys(self):
        return any(action["do"] == "keys" for actions in self.producers for action in actions)

    @property
    def has_schedules(self):
        return any(action["do"] == "schedules" for actions in self.producers for action in actions)

    @property
    def is_prompt(self):
        """Nothing is lost, so nothing may be left to a watchdog."""
        return not any(getattr(self.faults, name) for name in SLOW_TO_RECOVER)


def generate(seed):
    chance = random.Random(seed)
    # Each seed has its own mix: a fault that is always on hides the bugs that need it off.
    usual = Faults(lost_record=0.15, lost_message=0.1)
    rates = {f.name: min(getattr(usual, f.name) * chance.choice([0, 1, 1, 3]), 0.9) for f in fields(usual)}
    rates |= {name: 0.3 for name in ("late_write", "conflict", "slow", "lost_record") if chance.random() < 0.15}
    if chance.random() < 0.35:
        rates |= dict.fromkeys(SLOW_TO_RECOVER, 0)
    names = NAMES[: chance.choice([1, 1, 2])]
    maker = Maker(chance, names, is_async=seed % 3 == 1)
    producers = [
        [maker.start(), *(maker.action() for _ in range(chance.randint(1, 4)))] for _ in range(chance.randint(1, 2))
    ]
    producers.append([maker.pause(), *(maker.emit() for _ in range(chance.randint(0, 2)))])
    if seed % 100 == 7:  # Seldom, because it takes as long as twenty others, or a thousand.
        producers.append(maker.crowd())
    if seed % 2:
        producers += maker.pick(held_back=5, bundled=2)()
    elif seed % 4 == 2:
        producers += maker.pick(parcels=2, replayed=1, erased=2)()
    else:
        producers += chats.producers(seed)
    producers += people.producers(seed)
    producers += streams.producers(seed)
    producers += middleware.producers(seed)
    producers += keys.producers(seed)
    producers += plans.producers(seed)
    producers += maps.producers(seed)
    producers += schedules.producers(seed)
    limits = Limits(*map(chance.choice, ([1, 1, 2], [1, 2], [0.1, 0.5, 2, 60], [1, 1, 3])))
    versions, operators = generate_edit(seed, maker.is_async) if seed % 8 in (0, 1, 4) else (None, [])
    return Scenario(Faults(**rates | {"seed": seed}), producers + operators, maker.is_async, limits, versions)


@dataclass
class Maker:
    chance: random.Random
    names: list[str]
    is_async: bool

    def pick(self, **weights):
        return getattr(self, self.chance.choices(list(weights), list(weights.values()))[0])

    def action(self):
        return self.pick(emit=8, pause=4, start=2, send=1, cancel=1, stop=1, retry=1)()

    def pause(self):
        return {"do": "pause", "seconds": self.chance.choice([0, 0, 0, 0.5, 1, 5, 30, 70, 1200])}

    def emit(self):
        fields = {"key": self.chance.choice([0, 0, 0, 1]), "n": self.chance.randrange(4)}
        return {"do": "emit", "name": self.chance.choice(self.names), "keyed": self.chance.random() < 0.6, **fields}

    def start(self):
        how = self.chance.choice(
            ["plain", "plain", "plain", "on", "on", "picky", "stoppable", "skip", "replace", "timed"]
        )
        return {"do": "start", "how": how, "n": self.chance.randrange(4), "program": self.chain(0)}

    def crowd(self):
        """More waiters than a transaction holds, and events for them."""
        wait = self.wait() | {"ambush": [], "times": 1, "timeout": 3600, "since": None}
        program = [{"do": "all", "branches": [[wait]] * self.chance.choice(CROWDS), "limit": 32}]
        emits = [self.emit() | {"name": wait["names"][0], "key": 0, "n": 2} for _ in range(2)]
        pause = {"do": "pause", "seconds": self.chance.choice([1, 70, 1200])}
        return [{"do": "start", "how": "plain", "n": 1, "program": program}, pause, *emits]

    def held_back(self):
        """Producers whose runs or steps want the same slots, key or rate."""
        chance = self.chance
        hows = chance.choice([["limited"], ["paced"], ["limited", "paced"], ["queue"], ["skip"], ["plain"], ["plain"]])
        limit = chance.choice(["slots", "slots", "rate", "both"])

        def start():
            how, limited_step = chance.choice(hows), self.run() | {"limit": limit}
            program = [self.pick(run=6, sleep=1, boom=1)()] if chance.random() < 0.8 else self.chain(1)
            if how == "plain" or chance.random() < 0.15:
                group = self.pick(all=2, race=1, gather=self.is_async)(2)
                in_branches = group | {"branches": [[limited_step, *each] for each in group["branches"]]}
                program = [in_branches] if chance.random() < 0.25 else [limited_step, *program]
            return {"do": "start", "how": how, "n": 1, "program": program}

        def then():
            return self.pick(pause=5, cancel=1, retry=1, hold=0.5)()

        return [[each for _ in range(chance.randint(1, 3)) for each in (start(), then())] for _ in range(2)]

    def parcels(self):
        """Sends that are aimed at the moments when an instance's timers fire."""

        def about_then():
            return {"do": "pause", "seconds": self.chance.choice([0, 4.99, 5, 5, 29.99, 30, 30, 1200])}

        def send():
            return {"do": "move", "event": self.chance.choice(["SCAN", "DELIVER", "RETURN"])}

        return [
            [{"do": "create"}, *(each for _ in range(self.chance.randint(0, 3)) for each in (about_then(), send()))]
            for _ in range(2)
        ]

    def by_people(self, count):
        def write():
            return {"do": "write", "who": self.chance.choice(PEOPLE), "size": self.chance.choice([0, 0, 500, 70_000])}

        return [each for _ in range(count) for each in (write(), self.pause())]

    def replayed(self):
        replay = {"do": "replay", "to": self.chance.choice(["profile", "audit", "mailing"]), "keyed": False}
        return [[*self.by_people(self.chance.randint(1, 4)), replay], self.by_people(2)]

    def erased(self):
        """One erasure comes while the runs are at work, and another when all is quiet."""
        erase = {"do": "erase", "cancel": self.chance.random() < 0.5}
        collect = {"do": "collect", "count": self.chance.randint(1, 3)}
        return [[collect, *self.by_people(self.chance.randint(1, 3)), erase], self.by_people(1)]

    def hold(self):
        return {"do": "hold", "seconds": self.chance.choice([1, 70, 1200])}

    def bundled(self):
        """Producers of events for a batch or a debounce. Some have older code, which knows less of the workflow."""
        name = self.chance.choice(["batch", "debounce"])

        def emit():
            return self.emit() | {"name": name, "by": self.chance.choice(["now", "now", "now", "older", "oldest"])}

        return [[each for _ in range(self.chance.randint(1, 4)) for each in (emit(), self.pause())] for _ in range(2)]

    def send(self):
        return {"do": "send"}

    def cancel(self):
        return {"do": "cancel"}

    def stop(self):
        return {"do": "stop"}

    def retry(self):
        return {"do": "retry"}

    def chain(self, depth):
        """A run's whole program, which may end by continuing as another."""
        program = self.program(depth)
        return (
            [*program, {"do": "continue", "program": self.chain(depth + 1)}] if self.chance.random() < 0.12 else program
        )

    def program(self, depth):
        nested = 2 if depth < 2 else 0
        weights = {
            "wait": 9,
            "run": 4,
            "sleep": 2,
            "emit": 2,
            "send": 1,
            "all": 2 * nested,
            "invoke": nested,
            "boom": 0.5,
            "race": 1.5 * nested,
            "gather": nested * self.is_async,
            "ask": 2,
            "progress": 0.5,
        }
        makers = [self.pick(**weights) for _ in range(self.chance.randint(1, 3 - min(depth, 1)))]
        return [
            make(depth + 1) if make in (self.all, self.race, self.gather, self.invoke) else make() for make in makers
        ]

    def wait(self):
        chance = self.chance
        return {
            "do": "wait",
            "names": chance.sample(self.names, chance.choice([1, 1, len(self.names)])),
            "match": chance.choice([None, {"key": 0}, {"key": 0}, {"key": 0, "even": True}]),
            "predicate": chance.random() < 0.2,
            "timeout": chance.choice([None, None, None, 0, 1, 5, 30, 60, 3600, 3600]),
            "since": chance.choice([None, None, None, None, "now", "past"]),
            "times": chance.choice([1, 1, 2, 3]),
            # Left to chance, an emit would seldom cross the few requests in which a wait is armed or times out.
            "ambush": [self.emit() for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))],
            "ambush_at_deadline": chance.random() < 0.3,
        }

    def run(self):
        options = [name for name in ("at_most_once", "timeout", "raises", "declared") if self.chance.random() < 0.15]
        options += ["undo"] * (self.chance.random() < 0.5)
        return {"do": "run", "failures": self.chance.choice([0, 0, 0, 1, 2]), "options": options}

    def ask(self):
        chance = self.chance
        replies = [chance.choice(["answer", "answer", "error", "heartbeat"]) for _ in range(chance.randint(0, 2))]
        timeout = chance.choice([0, 5, 30, 3600])
        return {
            "do": "ask",
            "timeout": timeout,
            "heartbeat": chance.choice([None, None, 20]),
            "typed": chance.random() < 0.3,
            "replies": [(reply, chance.choice([0, 0, 1, 15, timeout])) for reply in replies],
        }

    def progress(self):
        return {"do": "progress"}

    def boom(self):
        return {"do": "boom"}

    def sleep(self):
        return {"do": "sleep", "seconds": self.chance.choice([1, 5, 70, 1000])}

    def all(self, depth):
        options = self.chance.choice([{}, {}, {}, {"concurrency": 1}, {"fail_fast": True}])
        return {"do": "all", "branches": self.branches(depth), "limit": self.chance.choice([1, 32]), "options": options}

    def race(self, depth):
        return {"do": "race", "branches": self.branches(depth)}

    def gather(self, depth):
        return {
            "do": "gather",
            "branches": self.branches(depth),
            "how": self.chance.choice(["gather", "group", "first"]),
        }

    def branches(self, depth):
        return [self.program(depth) for _ in range(2)]

    def invoke(self, depth):
        return {"do": "invoke", "program": self.chain(depth)}
