// One run.

import { retryFrom } from "../actions/repair.js";
import { answer, cancel, retry } from "../actions/runs.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, elapsed, relative, span } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { now } from "../lib/stack.js";
import { chunks, followChunks } from "../parts/chunks.js";
import { button } from "../parts/controls.js";
import {
  LIVE,
  badge,
  card,
  causeLink,
  closing,
  errorReport,
  eventTable,
  facts,
  heading,
  json,
  link,
  linked,
  table,
} from "../parts/data.js";
import { maps } from "../parts/maps.js";
import { live, notice } from "../parts/states.js";
import { tagLinks } from "../parts/tags.js";
import { timeline } from "../parts/timeline.js";
import { leftBehind } from "../parts/undoing.js";
import { source, waits } from "../parts/waits.js";

const IN_S3 = "(a large value, kept in S3)";
const LATE = 60_000;
const isLive = (run) => run.stopping || LIVE.includes(run.status);
const canBeRetried = (run) => run.status === "failed" && !run.no_retry_because;
const mayChange = (run) => run && (isLive(run) || canBeRetried(run) || run.on_cancel); // By somebody else too.
/** With the other runs whose status its page shows. */
const family = (run) => [run, run.parent, ...run.generations, ...run.steps.map((step) => step.child)];

export default {
  title: "Run",
  section: "runs",
  async load({ id = "", latest }, view) {
    if (latest) {
      id = (await call("latest", { id })).id;
      if (!view.closed) location.replace(to("run", { id }));
    }
    const run = await call("run", { id, large_values: view.state.has("large") });
    followChunks(run, view);
    const values = [
      run.input,
      run.input?.payload,
      run.output,
      ...run.steps.flatMap(({ result }) => [result, result?.payload]),
    ];
    return { ...run, hasLargeValues: values.includes(IN_S3) };
  },
  isLive: (run) => family(run).some(mayChange),
  render: (run, view) => [
    heading(
      [h("a", { href: to("runs", { workflow: run.workflow }) }, run.workflow), badge(run.status)],
      h("code.whole", run.id),
      isLive(run) && live(),
      run.hasLargeValues && button("Load large values", () => loadLargeValues(view)),
      ((isLive(run) && !run.stopping) || run.on_cancel) && button("Cancel run", () => cancel(view, run)),
      canBeRetried(run) && button("Retry run", () => retry(view, run), { class: "primary" }),
    ),
    summary(run),
    trouble(run),
    pinned(run),
    run.stopping &&
      notice("warning", "Stopping", "It ends once its steps and children have stopped and its undos are over."),
    leftBehind(run.undo),
    failedParent(run),
    run.is_erased && notice("warning", "Erased", 'What an erasure has taken from this run reads as "erased".'),
    run.error &&
      card(
        run.status === "failed" ? "Why it failed" : run.stopping ? "Why it is stopping" : "Why it ended",
        errorReport(run.error),
        h("code.muted", run.error.code),
      ),
    childAtFault(run.child_at_fault),
    maps(run),
    questions(run, view),
    waits(run, view),
    chunks(view),
    timeline(run, view, run.can_be_taken_back && ((step) => retryFrom(view, run, step))),
    repairs(run),
    generations(run),
    collectedEvents(run),
    h(
      "div.columns",
      !run.collecting && card("Input", json(view, "input", run.input)),
      run.progress !== null && card("Progress", json(view, "progress", run.progress)),
      run.status === "completed" && !run.continued_as && card("Output", json(view, "output", run.output)),
    ),
  ],
};

const priority = (seconds) => `as if it had come ${span(1000 * Math.abs(seconds))} ${seconds > 0 ? "earlier" : "later"}`;

const summary = (run) =>
  facts({
    Key: run.key && h("code", run.key),
    Tags: Object.keys(run.tags).length > 0 && tagLinks(run.tags),
    Priority: Boolean(run.priority) && priority(run.priority),
    Created: relative(run.created_at),
    Starts: run.status === "queued" && run.starts_at && relative(run.starts_at),
    Finished: run.finished_at && relative(run.finished_at),
    Took: run.finished_at && elapsed(run.created_at, run.finished_at),
    "Started by": run.cause && run.cause.id !== run.parent_id && causeLink(run.cause),
    Parent: run.parent_id && link("run", run.parent_id, run.cause?.id === run.parent_id ? run.cause.name : null),
    "Continued as": run.continued_as && link("run", run.continued_as, run.workflow),
    "No retry": run.no_retry_because,
    Version: String(run.version),
    Retried: run.retries > 0 && count(run.retries, "time"),
    "Cancels on": run.cancel_on.length > 0 && run.cancel_on.map((each) => h("div", source(each.source, each.match))),
  });

const failedParent = ({ parent, status, retries }) =>
  parent?.status === "failed" &&
  (status === "failed" || retries > 0) &&
  notice(
    "warning",
    "Its parent needs a retry of its own",
    link("run", parent.id, parent.workflow),
    " has failed, and stays so whatever becomes of this run.",
  );

const pinned = ({ pin, finished_at: hasEnded }) =>
  pin &&
  notice(
    "warning",
    `${hasEnded ? "It ended on" : "Pinned to"} build ${pin.build}`,
    h("p", `The deployed code doesn't fit this run: ${pin.reason}.`),
    !hasEnded && "Fixes don't reach it until a deploy fits, or it is retried from a step before the change.",
  );

function repairs({ repairs: notes }) {
  const rows = notes.map((each, at) => [
    at,
    [h("code", each.from_step), !each.is_done && h("span.muted", " not yet done")],
    relative(each.at),
    each.was,
    each.undo ? "Undone, with new keys" : "Run again with the same keys",
    each.job ? link("run", each.job, "A job") : "A request",
  ]);
  return rows.length > 0 && card("Repairs", table(["Taken back to", "When", "It was", "Later steps", "By"], rows));
}

const childAtFault = (child) =>
  child && card("Where the failure began", errorReport(child.error), link("run", child.id, child.workflow));

function collectedEvents({ collecting, events, event_count: total }) {
  if (!events.length) return null;
  const shown = total > events.length ? `the latest ${events.length} of ` : "";
  const aside = h("span.muted", shown, count(total, "event"), collecting && [" so far · ", closing(collecting)]);
  return card("Events", eventTable(events), aside);
}

function questions(run, view) {
  const rows = run.questions.map((each) => [
    each.position,
    h("code", each.name),
    relative(each.asked_at),
    button("Answer", () => answer(view, run, each), { class: "primary" }),
  ]);
  return rows.length > 0 && card("Open questions", table(["Question", "Asked", "Action"], rows));
}

/** A null among them stands for those that are left out. */
function generations({ id, generations: runs }) {
  const rows = runs.map((run, at) =>
    run
      ? [
          run.id,
          run.id === id ? "This run" : link("run", run.id, run.workflow),
          badge(run.status),
          relative(run.created_at),
        ]
      : [at, "…", null, null],
  );
  const toTheLatest = runs.at(-1)?.id !== id && h("a.end", { href: to("run", { id, latest: 1 }) }, "Go to the latest");
  return rows.length > 0 && card("Generations", table(["Generation", "Status", "Created"], rows), toTheLatest);
}

function trouble({ stall, needs_worker_since: since }) {
  if (stall) {
    const began = stall.since && [" It began ", relative(stall.since), "."];
    return notice(
      "warning",
      `Stalled: ${count(stall.tries, "try", "tries")} without progress`,
      h("p", linked(stall.reason ?? "")),
      began,
    );
  }
  if (!since || now() - Date.parse(since) < LATE) return null;
  return notice(
    "warning",
    "No worker has taken this run",
    "It became due ",
    relative(since),
    ". Try ",
    h("code", "crux doctor"),
    ".",
  );
}

function loadLargeValues(view) {
  view.state.set("large", true);
  view.refresh();
}
