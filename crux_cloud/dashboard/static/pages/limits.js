// Each limit's overrides and holders, what is held back, the open batches, and the workflows that are paused.

import { ask } from "../actions/dialog.js";
import { resetLimit, setLimit } from "../actions/overrides.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, relative } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { overview } from "../lib/stack.js";
import { button } from "../parts/controls.js";
import { badge, card, heading, link, table } from "../parts/data.js";
import { live } from "../parts/states.js";

const KINDS = { slots: "concurrency", key: "queue" };
const RUNS_SHOWN = 5;
const KEYS = 50;
const MOST_KEYS = 10_000;
const isBundle = (line) => line.kind === "batch" || line.kind === "debounce";

export default {
  title: "Limits",
  load: ({ name, key, run, keys }) => call("limits", { name, key, run, limit: Number(keys) || KEYS }),
  isLive: () => true,
  render(found, view) {
    const bundles = found.lines.filter(isBundle);
    const queues = found.lines.filter((line) => line.kind === "key" || line.kind === "pause");
    const limited = found.lines.filter((line) => !bundles.includes(line) && !queues.includes(line));
    const names = new Set([...Object.keys(found.limits), ...[...limited, ...found.overrides].map(({ name }) => name)]);
    return [
      heading("Limits", "What is held back waits here in turn, and is never dropped.", live()),
      [...names].map((name) =>
        limitCard(
          found,
          view,
          name,
          limited.filter((line) => line.name === name),
        ),
      ),
      queues.length > 0 && card("Queued runs", lineTable(found, queues, true)),
      bundles.length > 0 && card("Open batches and debounces", bundleTable(found, bundles)),
      found.has_more_keys.map((name) => moreKeys(found, name, view.query)),
      found.has_more_overrides.map((name) => h("p.muted", `${name} has more overrides. `, showMore(name, view.query))),
      card("Workflows", workflowTable(found, view)),
    ];
  },
};

function limitCard(found, view, name, lines) {
  const declared = found.limits[name];
  const overrides = found.overrides.filter((override) => override.name === name);
  return card(
    name,
    [
      overrides.length > 0 && overrideTable(view, overrides, declared),
      lines.length ? lineTable(found, lines, false) : h("p.muted.padded", "Nothing holds a slot or is held back."),
    ],
    h("span.muted", declared ? inWords(declared, declared.burst > 1) : "no longer declared"),
    declared && button("Override", () => setLimit(view, name, declared)),
  );
}

const inWords = ({ concurrency, rate, burst }, showsBurst) =>
  [concurrency && `${number(concurrency)} at once`, rate, showsBurst && `bursts of ${number(burst)}`]
    .filter(Boolean)
    .join(" · ");

const overrideTable = (view, overrides, declared) =>
  table(
    ["Override", "Settings", "Set", "Action"],
    overrides.map((override) => [
      override.id,
      override.key ? h("code", override.key) : h("span.muted", override.key === null ? "erased key" : "whole limit"),
      inWords(override, Boolean(override.burst)),
      relative(override.set_at),
      [
        declared && override.key !== null && button("Change", () => setLimit(view, override.name, declared, override)),
        " ",
        button("Reset", () => resetLimit(view, override)),
      ],
    ]),
  );

function showMore(name, query) {
  const keys = Math.min(4 * (Number(query.keys) || KEYS), MOST_KEYS);
  return h("a", { href: to("limits", { ...query, name, keys }) }, "Show more");
}

function moreKeys({ not_all_compared: notAllCompared }, name, query) {
  const which = notAllCompared.includes(name)
    ? "too many keys to compare them all"
    : "more keys, with no larger backlog";
  return h("p.muted", `${name} has ${which}. `, showMore(name, query));
}

const keyOf = (line) => [
  line.key ? h("code", line.key) : h("span.muted", "all"),
  line.has_run && [" ", h("span.meant", "this run's")],
];
const runLinks = (ids) => {
  const distinct = [...new Set(ids)];
  return [distinct.slice(0, RUNS_SHOWN).map((id) => [" ", link("run", id)]), distinct.length > RUNS_SHOWN && " …"];
};
const backlog = (found, line) => number(line.waiting) + (line.waiting === found.counted_up_to ? "+" : "");

const lineTable = (found, lines, isNamed) =>
  table(
    ["Kind", "Key", "Holders", "Waiting", "Oldest"],
    lines.map((line) => [
      line.id,
      [KINDS[line.kind] ?? line.kind, isNamed && ` of ${line.name}`],
      keyOf(line),
      line.held > 0 && [number(line.held), runLinks(line.holders)],
      [backlog(found, line), runLinks(line.held_back)],
      line.oldest && relative(line.oldest),
    ]),
  );

const bundleTable = (found, lines) =>
  table(
    ["Run", "Kind", "Key", "Events", "Oldest"],
    lines.map((line) => [
      line.id,
      line.run ? link("run", line.run, line.name) : line.name,
      line.kind,
      keyOf(line),
      backlog(found, line),
      relative(line.oldest),
    ]),
  );

const workflowTable = (found, view) =>
  table(
    ["Workflow", "Status", "Action"],
    [...new Set([...overview.workflows, ...found.paused])].map((name) => {
      const isPaused = found.paused.includes(name);
      const action = isPaused ? button("Resume", () => resume(view, name)) : button("Pause", () => pause(view, name));
      return [name, name, isPaused ? badge("paused") : h("span.muted", "starts runs"), action];
    }),
  );

const pause = (view, workflow) =>
  ask(view, {
    title: `Pause ${workflow}?`,
    body: h("p", "Its new runs are held back until it is resumed. Those that have started go on."),
    verb: "Pause",
    act: async () => `Paused ${(await call("pause", { workflow })).paused}.`,
  });

const resume = (view, workflow) =>
  ask(view, {
    title: `Resume ${workflow}?`,
    body: h("p", "The runs that were held back start in turn."),
    verb: "Resume",
    act: async () => `Resumed ${(await call("resume", { workflow })).resumed}.`,
  });
