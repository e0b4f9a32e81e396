// What a run waits for, and why recent events didn't end the wait.

import { emit } from "../actions/emit.js";
import { h } from "../lib/dom.js";
import { number, relative } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { to } from "../lib/routes.js";
import { canEmit, machineBehind } from "../lib/stack.js";
import { abridged, button } from "./controls.js";
import { card, link, table } from "./data.js";
import { notice } from "./states.js";

const DEADLINES = {
  event: "times out",
  answer: "times out",
  timer: "wakes",
  retry: "next attempt",
  child: "times out",
  batch: "closes",
  debounce: "runs",
};

export const eventsNamed = (name) => h("a", { href: to("events", { pattern: name }) }, h("code", name));
export const source = (name, match) => [eventsNamed(name), match && [" matching ", h("code.chip", stringify(match))]];

export function waits(run, view) {
  const all = run.waiting_on;
  if (!all.length) return null;
  const urgency = (wait) => Number(wait.recent_events?.some(looksMeant) ?? 0);
  const rows = abridged(view, "waits", all, (wait) => row(run, wait, view), { ends: 2, urgency });
  return card("Waiting for", h("ul.waits", rows), all.length > 1 && h("span.muted", number(all.length)));
}

const lineOf = (run, { source: name, match }) => [
  h("a", { href: to("limits", { name, run: run.id }) }, h("code", name)),
  match && [" for ", h("code.chip", match.key)],
];

const looksMeant = (event) => event.fields.length > 0 && event.fields.every((miss) => miss.looks_meant);

function childOf(run, wait) {
  const isMap = run.steps.some((step) => step.kind === "map" && step.name === wait.step && step.branch === wait.branch);
  if (isMap) return "The children of its map"; // The wait's source is a run of the library's own.
  return wait.source ? ["Child run ", link("run", wait.source)] : "A child run";
}

function row(run, wait, view) {
  const line = () => lineOf(run, wait);
  const what = {
    event: () => source(wait.source, wait.match),
    child: () => childOf(run, wait),
    answer: () => ["An answer to ", h("code", wait.source)],
    timer: () => "A timer",
    retry: () => "An attempt",
    limit: () => ["Its turn under limit ", line()],
    key: () => ["The earlier runs of ", line()],
    pause: () => [line(), " to be resumed"],
    batch: () => ["Its batch of ", line(), " to close"],
    debounce: () => ["The events of ", line(), " to stop coming"],
  }[wait.kind]();
  const deadline = wait.deadline &&
    Date.parse(wait.deadline) > 0 && [DEADLINES[wait.kind], " ", relative(wait.deadline)];
  const step = [wait.branch, wait.step].filter(Boolean).join(" › ");
  return h(
    "li",
    { "data-key": `${step} ${wait.source}` },
    h(
      "div.wait",
      h(
        "div",
        h("p.what", what),
        h(
          "p.muted",
          `${step ? `Step ${step}` : "The whole run"} · ${wait.kind === "event" ? "window opened" : "began"} `,
          relative(wait.since),
          deadline && [" · ", deadline],
        ),
      ),
      wait.kind === "event" && wayToEnd(wait, view),
    ),
    wait.recent_events && diagnosis(wait),
  );
}

/** A machine's events come only of its transitions. */
function wayToEnd({ source: name, match }, view) {
  if (canEmit(name)) return button("Emit a match", () => emit(view, { name, match }));
  const [machine, id] = [machineBehind(name), typeof match?.id === "string" ? match.id : null];
  return machine && h("a.button", { href: to(id ? "machine" : "machines", { name: machine, id }) }, "Open the machine");
}

function diagnosis({ source: name, recent_events: events, similar_names: similar }) {
  if (!events.length) {
    const names = similar.map((other, at) => [at > 0 && ", ", eventsNamed(other)]);
    return names.length
      ? notice("warning", `No ${name} event was found`, "These names are similar: ", names)
      : h("p.muted", `No ${name} event was found.`);
  }
  const rows = events.map((event) => [
    event.id,
    link("event", event.id),
    [
      event.fields.length ? h("code", event.reason) : event.reason,
      looksMeant(event) && h("span.meant", "probably meant for this run"),
    ],
    relative(event.emitted_at),
  ]);
  return h("div.misses", h("h3", "Recent events that didn't end this wait"), table(["Event", "Why", "Emitted"], rows));
}
