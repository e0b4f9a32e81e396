// A run's steps in order, with each `step.all` and `step.race` as a tree. Only what is open is drawn.

import { h } from "../lib/dom.js";
import { count, elapsed, number, relative, utc } from "../lib/format.js";
import { now } from "../lib/stack.js";
import { abridged, button, input } from "./controls.js";
import { badge, card, errorReport, facts, json, link } from "./data.js";
import { mapCounts } from "./maps.js";
import { empty } from "./states.js";

const WORST_FIRST = ["failed", "uncertain", "retrying", "running", "waiting", "timed_out", "cancelled"];
const isNotable = (item) => WORST_FIRST.includes(item.status);
const urgency = (item) => (isNotable(item) ? WORST_FIRST.length - WORST_FIRST.indexOf(item.status) : 0);
const isGroup = (step) => step.kind === "all" || step.kind === "race";
const pathOf = (step) => (step.branch ? `${step.branch}.${step.name}` : step.name);

/** `retryFrom`, if the run can be taken back, is called with a step's path. */
export function timeline(run, view, retryFrom) {
  if (!run.steps.length) {
    const why = run.finished_at ? "The run ended without taking one." : "They appear as the run reaches them.";
    return card("Timeline", atWork(run) || empty("No steps", why));
  }
  const all = run.steps.map((step) => ({ ...step, status: statusOf(step) }));
  const typed = view.state.get("filter") ?? "";
  const words = typed.toLowerCase().match(/\S+/g) ?? [];
  const start = Date.parse(run.created_at);
  const length = Math.max(1, (run.finished_at ? Date.parse(run.finished_at) : now()) - start);
  const context = { view, retryFrom, start, length, isFlat: words.length > 0, ...grouped(all) };
  const isFound = (text) => words.every((word) => text.includes(word));
  const steps = context.isFlat ? all.filter((step) => isFound(textOf(context, step))) : context.top;
  const oninput = (event) => view.set("filter", event.target.value);
  return card(
    "Timeline",
    [
      steps.length ? stepList(context, `top ${words}`, steps) : empty("No step matches", "Try a name or a status."),
      atWork(run),
    ],
    h("span.muted", count(all.length, "step")),
    all.length > 15 &&
      input("steps", { oninput, value: typed, placeholder: "Name or status", "aria-label": "Filter steps" }),
  );
}

function statusOf({ status, kind, timed_out: hasTimedOut }) {
  if (hasTimedOut) return "timed_out";
  return kind === "question" && status === "completed" ? "asked" : status;
}

/** Most attempts are recorded only as they end, so the name of the present one isn't known. */
function atWork({ working_since: since, steps }) {
  if (!since || steps.some((step) => step.status === "running")) return null;
  const last = steps.findLast((step) => step.finished_at);
  const where = last ? ["what comes after ", h("strong", last.name)] : "its first step";
  const what = h("span", "A worker is on ", where, ". It began ", relative(since), ", and appears here once it ends.");
  return h("p.at-work", badge("running"), what);
}

/** All that its row shows, and its path. */
function textOf(context, step) {
  const shown = [step.branch, step.status.replace("_", " "), ...remarks(context, step).map(([, text]) => text)];
  return [pathOf(step), step.kind, step.status, ...shown, step.child?.workflow, step.child_id].join(" ").toLowerCase();
}

/** The main branch's steps, and for each group's path its branches. */
function grouped(steps) {
  const groups = new Map(steps.filter(isGroup).map((step) => [pathOf(step), new Map()]));
  const top = [];
  for (const step of steps) {
    const { branches, index, path, task } = placeOf(step.branch, groups);
    if (branches && !branches.has(index)) branches.set(index, { index, path, steps: [] });
    (branches ? branches.get(index).steps : top).push({ ...step, task });
  }
  for (const step of steps.filter(isGroup)) {
    const branches = groups.get(pathOf(step));
    for (const [index, raised] of Object.entries(step.raised)) {
      const path = `${pathOf(step)}[${index}]`;
      branches.set(index, { index, path, steps: [], ...branches.get(index), raised, group: step });
    }
  }
  return { top, groups };
}

/** An asyncio task has no step of its own, so its steps go in the nearest branch, and `task` is the rest of the path. */
function placeOf(branch, groups) {
  for (let path = branch; path;) {
    const [, group = "", index] = /^(.*)\[(.*)\]$/s.exec(path) ?? [];
    if (groups.has(group)) return { branches: groups.get(group), index, path, task: branch.slice(path.length + 1) };
    path = group.endsWith(".task") ? group.slice(0, -".task".length) : "";
  }
  return { task: branch };
}

function stepList(context, key, steps) {
  const render = (step) => stepRow(context, step, context.isFlat ? step.branch : step.task);
  return h("ol.steps", abridged(context.view, key, steps, render, { urgency }));
}

const branchesOf = (context, step) => [...(context.groups.get(pathOf(step))?.values() ?? [])].map(withStatus);

/** What follows a step's name, as pairs of a class and a text. */
function remarks(context, step) {
  const branches = branchesOf(context, step);
  return [
    ["kind", step.kind.replaceAll("_", " ")],
    step.attempts > 1 && ["attempts", `${step.attempts} attempts`],
    step.kind === "race" && step.result !== null && ["muted", `won by ${step.result}`],
    branches.length > 0 && ["muted", tally(branches)],
    step.map && ["muted", mapCounts(step.map)],
  ].filter(Boolean);
}

function stepRow(context, step, prefix) {
  const [path, branches] = [pathOf(step), branchesOf(context, step)];
  const label = [
    prefix && h("span.muted", `${prefix} `),
    h("strong", step.name),
    remarks(context, step).map(([kind, text]) => h(`span.${kind}`, text)),
  ];
  // In a branch there may be a thousand alike.
  const startsOpen = !step.branch && (isGroup(step) ? isNotable(step) : step.status === "retrying");
  const body = () => (branches.length && !context.isFlat ? group(context, step, branches) : details(context, step));
  const child = step.child_id && !step.map && link("run", step.child_id, step.child?.workflow);
  return row(context, `step ${path}`, step, label, body, startsOpen, child);
}

function withStatus(branch) {
  const [first, last] = [branch.steps[0] ?? branch.group, branch.steps.at(-1) ?? branch.group];
  const status = branch.raised ? "failed" : isNotable(last) ? last.status : "completed";
  return { ...branch, status, started_at: first.started_at, finished_at: last.finished_at };
}

function tally(branches) {
  const counts = WORST_FIRST.map((status) => [branches.filter((it) => it.status === status).length, status]);
  const notable = counts
    .filter(([size]) => size)
    .map(([size, status]) => `${number(size)} ${status.replace("_", " ")}`);
  return [count(branches.length, "branch", "branches"), ...notable].join(", ");
}

function group(context, step, branches) {
  const render = (branch) => {
    const name = `[${branch.index}]`;
    const [first] = branch.steps;
    if (branch.steps.length === 1 && !branch.raised) return stepRow(context, first, `${name} ${first.task}`.trim());
    const label = [
      h("span.muted", name),
      h("strong", branch.raised ? `raised ${branch.raised} outside a step` : branch.steps.at(-1).name),
      h("span.kind", count(branch.steps.length, "step")),
    ];
    const body = () => h("div.branches", stepList(context, branch.path, branch.steps));
    return row(context, `branch ${branch.path}`, branch, label, body, false);
  };
  const key = `group ${pathOf(step)}`;
  const outcome = [h("span.muted", "The group's outcome")];
  return h(
    "div.branches",
    h(
      "ol.steps",
      abridged(context.view, key, branches, render, { ends: 5, urgency }),
      step.finished_at && row(context, key, step, outcome, () => details(context, step), false),
    ),
  );
}

function row({ view, start, length }, key, item, label, body, startsOpen, aside) {
  const isOpen = view.state.get(key) ?? startsOpen;
  const share = (time) => Math.min(100, Math.max(0, (100 * (Date.parse(time) - start)) / length));
  const [from, until] = [share(item.started_at), item.finished_at ? share(item.finished_at) : 100];
  const ended = item.finished_at ?? new Date(start + length).toISOString();
  const toggle = { type: "button", "aria-expanded": String(isOpen), onclick: () => view.set(key, !isOpen) };
  return h(
    "li",
    { "data-key": key },
    h(
      "div.step",
      h("div.label", h("button.toggle", toggle, label), aside),
      badge(item.status),
      h("div.track", h("div", { "data-status": item.status, style: `left:${from}%;width:${until - from}%` })),
      h("span.took", elapsed(item.started_at, ended)),
    ),
    isOpen && body(),
  );
}

function details({ view, retryFrom }, step) {
  const event = step.kind === "wait_for_event" || step.kind === "emit" ? step.result : null;
  return h(
    "div.details",
    facts({
      Started: utc(step.started_at),
      Finished: step.finished_at && utc(step.finished_at),
      Attempts: step.attempts > 0 && String(step.attempts),
      Event: event?.id && link("event", event.id, event.name),
      Transition: step.kind === "send" && step.result && link("event", step.result.event_id, step.result.to_state),
      Child: step.child && [link("run", step.child.id, step.child.workflow), " ", badge(step.child.status)],
    }),
    step.error && [h("h3", step.status === "failed" ? "Error" : "Last error"), errorReport(step.error)],
    step.result !== null && [h("h3", "Result"), json(view, pathOf(step), step.result)],
    retryFrom && step.kind !== "undo" && h("p", button("Retry from here", () => retryFrom(pathOf(step)))),
  );
}
