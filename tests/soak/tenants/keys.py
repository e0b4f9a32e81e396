"""The part of the soak in which two tenants call the API with confined keys: its declarations, actions and checks.

The tenants and the app itself use the same idempotency keys, `key=`, batch and matches, so only confinement keeps them
apart. Every input and payload says whom it came of.
"""

import json
import random
import re
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial

from crux_cloud import Batch, Debounce, NonRetryableError, StoreError
from tests.soak.violations import SKEW, require

PREFIX = "confined"
TENANTS = ("initech", "umbrella")
APP = "the app"
PATIENCE = timedelta(seconds=40)
_ERASURE = re.compile(r"Erasure [0-9a-f]{32} cancelled it")
"""A tenant may learn which erasure has cancelled a run of its own."""
_ID = re.compile(r"\b[0-9a-f]{32}\b")
_NO_RUN = "0" * 32
_PROMISE = "a confined key reaches no other tenant"


def producers(seed):
    """Both tenants and the app do much the same, each at its own pace."""
    chance = random.Random(f"tenants' keys {seed}")
    if chance.random() > 1 / 6:
        return []
    program = chance.choices(["wait", "tell", "child", "continue", "fail"], [4, 2, 1, 1, 1], k=chance.randint(1, 2))
    start = {"what": "start", "workflow": chance.choice(["plain", "async"]), "program": ["wait", *program]}
    emit = {"what": "emit", "name": chance.choice(["skip", "queue", "replace", "batch", "debounce"])}
    go, stop = {"what": "emit", "name": "go"}, {"what": "emit", "name": "stop"}
    shared = chance.choice([[start, go], [start, stop], [emit, emit]])

    def actions(who):
        listed = [action | {"key": str(number)} for number, action in enumerate(shared) if chance.random() < 0.8]
        if who == APP:
            listed = listed[:1]
            listed += [{"what": "erase"}] * (chance.random() < 0.12)
        else:
            listed += [{"what": chance.choice(["list", "read", "read", "follow", "cancel", "retry", "repair"])}]
        for action in listed:
            yield {"do": "pause", "seconds": chance.choice([0, 0, 0, 1, 5, 70])}
            yield {"do": "keys", "who": who, "for": chance.choice([None, *TENANTS]), **action}

    return [list(actions(who)) for who in (*TENANTS, APP)]


def _tags(tenant):
    return {"client": tenant} if tenant in TENANTS else {}


class Keys:
    def __init__(self, app, commits):
        self.app, self.commits, self.cloud = app, commits, None
        self.keys, self.heard, self.responses = {}, defaultdict(set), []
        self.started, self.emitted, self.cancelled_by = {}, {}, set()
        self.is_mended = self.has_erased = False

        self.slots = app.limit(f"{PREFIX}-slots", concurrency=1)
        options = {"cancel_on": lambda _: f"{PREFIX}.stop"}
        self.workflows = {
            "plain": app.workflow(f"{PREFIX}-plain", **options)(self.body),
            "async": app.workflow(f"{PREFIX}-async", **options)(self.async_body),
        }
        for how in ("skip", "queue", "replace"):
            app.workflow(f"{PREFIX}-{how}", on=f"{PREFIX}.{how}", key=lambda _: "k", on_conflict=how)(self.chat)
        app.workflow(f"{PREFIX}-batch", on=f"{PREFIX}.batch", batch=Batch(3, "10s"))(self.bundle)
        app.workflow(f"{PREFIX}-debounce", on=f"{PREFIX}.debounce", debounce=Debounce("4s"))(self.bundle)
        app.workflow(f"{PREFIX}-echo", on=f"{PREFIX}.echo")(self.bundle)
        app.subscriber(PREFIX, on=f"{PREFIX}.debounce")(self.echo)

    def begin(self, cloud):
        self.cloud = cloud
        for tenant in TENANTS:
            self.keys[tenant] = cloud.create_key("**", grants=["trigger", "runs"], tags=_tags(tenant))

    def echo(self, event):
        self.app.emit(f"{PREFIX}.echo", event.payload, idempotency_key="echo")

    def hear(self, step, event):
        if event:
            self.heard[step.run_id].add((event.payload["by"], event.payload["for"]))
        return event and event.id

    def body(self, step, given):
        for at, what in enumerate(given["program"]):
            match what:
                case "wait":
                    self.hear(step, step.wait_for_event("wait", f"{PREFIX}.go", timeout=PATIENCE))
                case "tell":
                    step.emit("tell", f"{PREFIX}.go", {"by": given["by"], "for": given["for"]})
                case "child":
                    step.invoke("child", self.workflows["plain"], given | {"program": ["wait"]})
                case "continue":
                    step.continue_as_new(given | {"program": given["program"][at + 1 :]})
                case "fail":
                    step.run("fail", self.fail, limit=self.slots)

    async def async_body(self, step, given):
        self.hear(step, await step.wait_for_event("wait", f"{PREFIX}.go", timeout=PATIENCE))
        await step.invoke("child", self.workflows["plain"], given | {"program": given["program"][1:]})

    def fail(self):
        if not self.is_mended:
            raise NonRetryableError("It is broken.")

    def chat(self, step, first):
        self.hear(step, first)
        self.hear(step, step.wait_for_event("next", first.name, timeout=PATIENCE))

    def bundle(self, step, given):
        return [self.hear(step, event) for event in (given if isinstance(given, list) else [given])]

    def act(self, action):
        who = action["who"]
        data = {"by": who, "for": action["for"] if who == APP else who}
        key = {"Idempotency-Key": action.get("key", "")}
        match action["what"]:
            case "start" if who == APP:
                given = data | {"program": action["program"]}
                self.workflows[action["workflow"]].trigger(
                    given, idempotency_key=action["key"], tags=_tags(data["for"])
                )
            case "start":
                route = f"POST /workflows/{PREFIX}-{action['workflow']}/runs"
                run = self.call(who, route, (200, 202), data | {"program": action["program"]}, key).json()
                self.started[run["id"]] = who
            case "emit" if who == APP:
                self.app.emit(f"{PREFIX}.{action['name']}", data | {"for": None}, idempotency_key=action["key"])
            case "emit":
                receipt = self.call(who, f"POST /events/{PREFIX}.{action['name']}", (200, 202), data, key).json()
                self.emitted[receipt["id"]] = who
            case "list":
                self.call(who, "GET /runs", (200,))
            case "erase":
                self.has_erased = True
                self.app.runs.erase(tags=_tags(TENANTS[0]), cancel=True)
            case what:
                self.try_each_tenants_run(who, what)

    def try_each_tenants_run(self, who, what):
        self.is_mended |= what in ("retry", "repair")
        route = {"read": "GET /runs/{}", "follow": "GET /runs/{}/updates", "cancel": "POST /runs/{}/cancel"}
        call = partial(self.call, who, body={"from_step": "wait"} if what == "repair" else None)
        path = route.get(what, "POST /runs/{}/retry").format
        latest = {self.tenant_of(run): run["id"] for run in self.first_items("run").values()}
        for tenant, run_id in latest.items():
            if tenant == who:
                self.cancelled_by.update([who] if what in ("cancel", "repair") else [])
                call(path(run_id), (200, 409, 404) if self.has_erased else (200, 409), sent=run_id)
            else:
                texts = {call(path(id), (404,), sent=id).text.replace(id, "") for id in (run_id, _NO_RUN)}
                require(len(texts) == 1, _PROMISE, who, "can tell a run from none", texts)

    def call(self, who, route, statuses, body=None, headers=(), sent=None):
        """Make a request. After a 503 the producer repeats its action."""
        headers = {"X-Api-Key": self.keys[who], **dict(headers)}
        response = self.cloud.http(*route.split(), json=body, headers=headers, signed=False)
        if response.status_code == 503:
            raise StoreError("The API is unavailable.")
        is_erased_meanwhile = self.has_erased and response.status_code == 404
        require(response.status_code in statuses or is_erased_meanwhile, _PROMISE, who, route, response.text)
        self.responses.append((who, response.text.replace(sent or _NO_RUN, "")))
        return response

    def first_items(self, kind):
        """This part's runs or events, as they were first stored."""
        new = (each.new for each in self.commits if each.new.get("kind") == kind and not each.old)
        return {item["id"]: item for item in new if item.get("workflow", item.get("name")).startswith(PREFIX)}

    def tenant_of(self, run):
        return json.loads(run.get("tags", "{}")).get("client")

    def check(self):
        runs, events = self.first_items("run"), self.first_items("event")
        payloads = {id: json.loads(event["payload"]) for id, event in events.items()}
        sources = {id: self.source_of(run, runs, payloads) for id, run in runs.items()}
        self.runs_have_their_tags(runs, sources, payloads)
        self.nothing_else_is_seen(sources)
        for run_id in runs:
            run = self.app.runs.get(run_id)
            require(run.finished_at, "every run finishes", run_id, "is still", run.status)
            if run.tags or not self.has_erased:
                self.nothing_else_has_ended(run, sources, payloads)
                self.own_events_arrive(run, sources[run_id], events, payloads)
        self.bundles_lose_nothing(runs, events, payloads)

    def source_of(self, run, runs, payloads):
        """Who began what the run came of, and for which tenant. A bundle's cause is its first event."""
        if earlier := run.get("first") or run.get("parent"):
            return self.source_of(runs[earlier], runs, payloads)
        return payloads[run["cause"]] if "cause" in run else json.loads(run["input"])

    def runs_have_their_tags(self, runs, sources, payloads):
        for commit in self.commits:
            run = commit.new
            if run.get("kind") == "run" and run["id"] in runs and "erased_by" not in run:
                require(self.tenant_of(run) == sources[run["id"]]["for"], "a key's runs have its tag", run["id"])
        for made, sources_of_them in ((self.started, sources), (self.emitted, payloads)):
            for id, who in made.items():
                require(sources_of_them[id]["by"] == who, _PROMISE, who, "was given another's", id)

    def nothing_else_is_seen(self, sources):
        all_runs = {each.new["id"] for each in self.commits if each.new.get("kind") == "run"}
        for who, text in self.responses:
            named = [
                sources.get(id, {"for": None})["for"] for id in _ID.findall(_ERASURE.sub("", text)) if id in all_runs
            ]
            require(set(named) <= {who}, _PROMISE, who, "was shown another's run", text)
            others = [f'"by": "{tenant}"' for tenant in TENANTS if tenant != who]
            require(not any(other in text for other in others), _PROMISE, who, "was shown another's data", text)
        for run_id, heard in self.heard.items():
            source = sources[run_id]
            for by, meant_for in heard:
                is_within_the_app = by == source["by"] == APP
                require(is_within_the_app or meant_for in (None, source["for"]), _PROMISE, run_id, "heard", by)

    def nothing_else_has_ended(self, run, sources, payloads):
        """Each cancel and skip names the run or the event that caused it, unless it was asked for."""
        source = sources[run.id]
        if run.status == "failed":
            require(not run.error.is_bug or self.has_erased, "no step fails because of the store", run.error)
        if run.status not in ("cancelled", "skipped") or run.error.code == "bundled":
            return
        named = _ID.findall(run.error.message)
        for id in named:
            if id in sources:
                require(sources[id]["by"] == source["by"], _PROMISE, run.id, run.error)
            elif id in payloads:
                require(payloads[id]["by"] in (APP, source["for"]), _PROMISE, run.id, run.error)
        require(named or source["for"] in self.cancelled_by or self.has_erased, _PROMISE, run.id, run.error)

    def own_events_arrive(self, run, source, events, payloads):
        first_wait = next((step for step in run.steps if step.name == "wait"), None)
        is_a_first_run = not run.parent_id and run.id in self.started
        if not (is_a_first_run and first_wait and first_wait.status == "completed" and first_wait.result is None):
            return
        deadline = self.start_of_waiting(run, first_wait) + PATIENCE
        for commit in self.commits:
            event = commit.new
            is_new = not commit.old and event.get("kind") == "event" and event["name"] == f"{PREFIX}.go"
            if is_new and payloads[event["id"]]["for"] in (None, source["for"]) and not self.has_erased:
                was_in_time = event["id"] > run.id and commit.at < deadline - SKEW
                require(not was_in_time, "no false timeout", run.id, event["id"])

    def start_of_waiting(self, run, wait):
        """A repair has a wait time out again at once if a later one had got an event. Its earlier wait then counts."""
        records = [c.new for c in self.commits if c.new.get("method") == "wait_for_event" and c.new["run"] == run.id]
        later_event = next((at for at, each in enumerate(records) if each["name"] != "wait" and "event" in each), None)
        if later_event is None or wait.finished_at >= wait.started_at + PATIENCE:
            return wait.started_at
        earlier = [each for each in records[:later_event] if each["name"] == "wait"][-1]
        return datetime.fromtimestamp(int(earlier["started_at"]) / 1000, UTC)

    def bundles_lose_nothing(self, runs, events, payloads):
        """Each emitter's batches have all its events, and its debounces have its newest."""
        if self.has_erased:
            return
        for kind in ("batch", "debounce"):
            bundles = [self.app.runs.get(id) for id, run in runs.items() if run["workflow"] == f"{PREFIX}-{kind}"]
            if any(run.status in ("cancelled", "failed") for run in bundles):
                continue
            got = Counter(id for run in bundles for id in run.output or ())
            ids = sorted(id for id, event in events.items() if event["name"] == f"{PREFIX}.{kind}")
            owed = ids if kind == "batch" else {payloads[id]["by"]: id for id in ids}.values()
            require(all(got[id] == 1 for id in owed), "each event of a bundle is accounted for", kind, got)
            for run in bundles:
                require(len({payloads[id]["by"] for id in run.output or ()}) <= 1, _PROMISE, run.id, "mixes tenants")
