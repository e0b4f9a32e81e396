// One run.

import { ask } from "../actions/dialog.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, elapsed, relative } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { now } from "../lib/stack.js";
import { button } from "../parts/controls.js";
import { badge, card, causeLink, errorReport, facts, heading, json, link } from "../parts/data.js";
import { live, notice } from "../parts/states.js";
import { timeline } from "../parts/timeline.js";
import { source, waits } from "../parts/waits.js";

const IN_S3 = "(a large value, kept in S3)";
const LATE = 60_000;
const isLive = (run) => run.stopping || ["queued", "running", "waiting"].includes(run.status);

export default {
  title: "Run",
  section: "runs",
  async load({ id = "" }, view) {
    const run = await call("run", { id, large_values: view.state.has("large") });
    const values = [
      run.input,
      run.input?.payload,
      run.output,
      ...run.steps.flatMap(({ result }) => [result, result?.payload]),
    ];
    return { ...run, hasLargeValues: values.includes(IN_S3) };
  },
  isLive,
  render: (run, view) => [
    heading(
      [h("a", { href: to("runs", { workflow: run.workflow }) }, run.workflow), badge(run.status)],
      h("code.whole", run.id),
      isLive(run) && live(),
      run.hasLargeValues && button("Load large values", () => loadLargeValues(view)),
      isLive(run) && !run.stopping && button("Cancel run", () => cancel(run, view)),
      run.status === "failed" &&
        !run.no_retry_because &&
        button("Retry run", () => retry(run, view), { class: "primary" }),
    ),
    summary(run),
    trouble(run),
    run.stopping &&
      notice("warning", "Stopping", "It ends once its steps and children have stopped and its undos are over."),
    leftBehind(run),
    run.error &&
      card(
        run.status === "failed" ? "Why it failed" : run.stopping ? "Why it is stopping" : "Why it ended",
        errorReport(run.error),
        h("code.muted", run.error.code),
      ),
    waits(run, view),
    timeline(run, view),
    h(
      "div.columns",
      card("Input", json(view, "input", run.input)),
      run.progress !== null && card("Progress", json(view, "progress", run.progress)),
      run.status === "completed" && !run.continued_as && card("Output", json(view, "output", run.output)),
    ),
  ],
};

const summary = (run) =>
  facts({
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

function leftBehind({ steps }) {
  const lines = steps.flatMap(({ name, kind, status }) => {
    if (status === "uncertain") return [h("p", h("code", name), " may have taken effect, and no undo covers it.")];
    return kind === "undo" && status === "failed" ? [h("p", h("code", name), " failed.")] : [];
  });
  return lines.length > 0 && notice("warning", "Some effects may remain", lines);
}

function trouble({ stall, needs_worker_since: since }) {
  if (stall) {
    const began = stall.since && [" It began ", relative(stall.since), "."];
    return notice(
      "warning",
      `Stalled: ${count(stall.tries, "try", "tries")} without progress`,
      h("p", stall.reason),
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

const cancel = (run, view) =>
  ask(view, {
    title: `Cancel this run of ${run.workflow}?`,
    body: h("p", "It takes no more steps, and can't be resumed. Steps with an undo are undone; the others stay done."),
    verb: "Cancel run",
    isDangerous: true,
    act: async () =>
      (await call("cancel", { id: run.id })).cancelled ? "The run is cancelled." : "The run had already ended.",
  });

const retry = (run, view) =>
  ask(view, {
    title: `Retry this run of ${run.workflow}?`,
    body: h("p", "It goes on from the failure that ended it. Steps that completed don't run again."),
    verb: "Retry",
    async act() {
      await call("retry", { id: run.id });
      return "The run is going on.";
    },
  });
