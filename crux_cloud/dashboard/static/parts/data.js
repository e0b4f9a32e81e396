// The pieces in which pages show data.

import { h } from "../lib/dom.js";
import { elapsed, number, relative } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { to } from "../lib/routes.js";
import { button } from "./controls.js";
import { undoTags } from "./undoing.js";

const SHOWN_CHARACTERS = 20_000;
const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const ID = /(?<![\w-])(0[12][0-9a-f]{30})(?![\w-])/; // It begins with a time.
// The library's frames at the top of a traceback, where frames of the app's own follow them.
const WAY_IN = /(?<=last\):\n)( {2}File "(?=.*[/\\]crux_cloud[/\\]).*\n( {4}.*\n)*)+(?= {2}File)/g;

export const LIVE = ["queued", "running", "waiting"];
export const STATUSES = [...LIVE, "completed", "failed", "cancelled", "skipped"];

export const badge = (status) => h("span.badge", { "data-status": status }, status.replaceAll("_", " "));

/** An id's end is its random part, and is what `crux dev` prints. */
export const shortId = (id) => h("span.id", { title: id }, id.slice(-6));
export const link = (kind, id, name) => h("a.named", { href: to(kind, { id }) }, name, name && " ", shortId(id));
export const causeLink = (cause) => [`${cause.kind} `, link(cause.kind, cause.id, cause.name)];

/** Text in which each id is a link. One that isn't called a run's may be an event's, so it is looked for. */
export const linked = (text, before = "") =>
  text.split(ID).map((part, at, parts) => {
    if (at % 2 === 0) return part;
    const isARuns = /run(_?ids?)?\W+$/i.test((at === 1 ? before : "") + parts[at - 1]);
    return h("a", { href: isARuns ? to("run", { id: part }) : to("find", { text: part }) }, part);
  });

export const heading = (title, subtitle, ...actions) =>
  h("div.heading", h("div", h("h1", title), subtitle && h("p", subtitle)), h("div.actions", actions));

export const card = (title, body, ...aside) =>
  h("section.card", { "data-key": title }, h("header", h("h2", title), aside), body);

export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(([name, value]) => value && h("div", h("dt", name), h("dd", value))),
  );

/** A column's class is its title, in lower case. */
export function table(titles, rows) {
  const cell = (tag, at, content) => h(`${tag}.${titles[at].toLowerCase()}`, content);
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((title, at) => cell("th", at, title)),
      ),
    ),
    h(
      "tbody",
      rows.map(([key, ...cells]) =>
        h(
          "tr",
          { "data-key": key },
          cells.map((it, at) => cell("td", at, it)),
        ),
      ),
    ),
  );
}

export const runTable = (runs) =>
  table(
    ["Run", "Status", "Input", "Outcome", "Created", "Duration"],
    runs.map((run) => [
      run.id,
      [link("run", run.id, run.workflow), run.key && h("code.key", { title: run.key }, run.key)],
      [
        badge(run.status),
        run.stopping && h("span.muted", " stopping"),
        run.pinned_to && h("span.muted", { title: `Pinned to build ${run.pinned_to}` }, " pinned"),
      ],
      h("code", { title: run.input }, run.input),
      [outcome(run), undoTags(run.undo).length > 0 && h("div.tags", undoTags(run.undo))],
      relative(run.created_at),
      elapsed(run.created_at, run.finished_at),
    ]),
  );

export const closing = ({ kind, closes_at: at }) =>
  at ? [`its ${kind} closes `, relative(at)] : `collecting its ${kind}`;

function outcome({ reason, output, continued_as: successor, collecting }) {
  if (collecting) return closing(collecting);
  if (successor) return ["continued as ", link("run", successor)];
  return reason ? h("span.reason", { title: reason }, linked(reason)) : h("code", { title: output }, linked(output));
}

export const instanceTable = (instances) =>
  table(
    ["Instance", "State", "Data", "Since"],
    instances.map(({ machine: name, id, state, preview, since }) => [
      `${name} ${id}`,
      h("a.named", { href: to("machine", { name, id }) }, `${name} ${id}`),
      state,
      h("code", { title: preview }, preview),
      since && relative(since),
    ]),
  );

export const eventTable = (events) =>
  table(
    ["Event", "Payload", "Emitted"],
    events.map((it) => [it.id, link("event", it.id, it.name), h("code", it.preview), relative(it.emitted_at)]),
  );

export function json(view, key, value) {
  const text = stringify(value, 2);
  if (text.length <= SHOWN_CHARACTERS) {
    const colour = (part, at, parts) => {
      if (at % 2 === 0) return part;
      return part.endsWith(":") ? h("span.key", part) : h("span.string", linked(part, parts[at - 2]));
    };
    return h("pre", { tabindex: 0 }, text.split(TOKEN).map(colour));
  }
  const isWhole = view.state.get(`whole ${key}`);
  const showAll = () => view.set(`whole ${key}`, true);
  return [
    h("pre", { tabindex: 0 }, isWhole ? text : `${text.slice(0, SHOWN_CHARACTERS)}…`),
    !isWhole && button(`Show all ${number(text.length)} characters`, showAll, { class: "quiet" }),
  ];
}

export const errorReport = (error) =>
  h(
    "div.report",
    h("p", linked(error.message)),
    error.traceback && h("pre", { tabindex: 0 }, error.traceback.replace(WAY_IN, "").trimEnd()),
  );
