// Retrying or cancelling every run that a filter selects. They are listed first, so the count is what gets done.

import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { link, linked } from "../parts/data.js";
import { notice, toast } from "../parts/states.js";
import { asArgument } from "../parts/tags.js";
import { whatACancelDoes } from "../parts/undoing.js";
import { ask } from "./dialog.js";
import { A_NEW_RUN_TAKES_OVER, WHAT_A_CANCEL_DOES, WHAT_A_RETRY_DOES } from "./runs.js";

const MOST = 5000;
const NAMED_FOR_A_REASON = 5;
const ACTIONS = {
  retry: { verb: "Retry", done: "Retried", what: WHAT_A_RETRY_DOES, carryOut: retryAll },
  cancel: { verb: "Cancel", done: "Cancelled", what: WHAT_A_CANCEL_DOES, carryOut: cancelAll, isDangerous: true },
};

export async function inBulk(view, action) {
  const { workflow, status, tag } = view.query;
  const { verb, done, what, carryOut, isDangerous } = ACTIONS[action];
  let selection;
  try {
    selection = await call("select", { action, workflow, status, tags: asArgument(tag), limit: MOST + 1 });
    if (selection.runs.length > MOST)
      throw new Error(`That is more than ${number(MOST)} runs. Use crux runs, which has no limit.`);
  } catch (error) {
    return toast(notice("error", "That didn't work", error.message));
  }
  const { runs, collecting } = selection;
  if (view.closed) return;
  if (!runs.length) return toast(`There are no runs to ${action}.`);
  const tally = new Tally(runs);
  ask(view, {
    title: `${verb} ${count(runs.length, "run")}${workflow ? ` of ${workflow}` : ""}${tag ? ` tagged ${tag}` : ""}?`,
    body: [
      action === "cancel" && status === "failed" ? ofFailedRuns(selection.on_cancel) : h("p", what),
      collecting > 0 && h("p", `Still collecting events: ${count(collecting, "run")}. ${A_NEW_RUN_TAKES_OVER}`),
      tally.progress,
    ],
    verb: `${verb} ${count(runs.length, "run")}`,
    isDangerous,
    async act() {
      let outage = null;
      await carryOut(tally).catch((error) => (outage = error));
      patch(tally.progress, null);
      if (tally.done.size === runs.length && !outage) return `${done} ${count(runs.length, "run")}.`;
      const title = `${done} ${number(tally.done.size)} of ${count(runs.length, "run")}`;
      const left = tally.left().length;
      const rest = outage ? `It was cut short. ${outage.message}` : left > 0 && `Stopped, with ${number(left)} left.`;
      const report = notice("warning", title, h("ul", reasons(tally.refused)), rest);
      if (left || outage) throw Object.assign(new Error(title), { report }); // A second try is for the rest alone.
      return { report };
    },
  });
}

function ofFailedRuns({ undos, children }) {
  const named = Object.entries(undos).map(([name, runs]) => [h("code", name), ` in ${count(runs, "run")}`]);
  const which = h("p", "These are the failed runs that a bug has left with undos or children. The others stay failed.");
  return [which, whatACancelDoes(named, children)];
}

/** What has become of each run. A refusal stops no other run, and an outage stops all. */
class Tally {
  done = new Set();
  refused = new Map();
  progress = h("p.muted", { role: "status" });

  constructor(runs) {
    this.runs = runs;
  }

  left() {
    return this.runs.filter(({ id }) => !this.done.has(id) && !this.refused.has(id));
  }

  /** It stops early if the dialog is closed. `act` is also told how many runs come after this one. */
  async each(runs, act) {
    for (const [at, run] of runs.entries()) {
      if (!this.progress.isConnected) return;
      patch(this.progress, `${number(at)} of ${number(runs.length)}`);
      try {
        await act(run, runs.length - at - 1);
        this.done.add(run.id);
      } catch (error) {
        if (!(error.status < 500)) throw error;
        this.refused.set(run.id, error.message.replace(/^Run \w+ can't be \w+: /, ""));
      }
    }
  }
}

/** Oldest first, so that a parent's retry takes its failed child along, which then counts as retried. */
function retryAll(tally) {
  return tally.each(tally.left(), ({ id, retries }) => call("retry", { id, retries }));
}

/** All are told to begin no step before any is cancelled, so that none starts with a slot that another gives up. */
async function cancelAll(tally) {
  const newestFirst = tally.left().reverse(); // If this is stopped, those in front keep their slots.
  await tally.each(newestFirst, ({ id }, toCome) => call("begin_cancel", { id, runs_to_come: toCome }));
  for (const [at, id] of [...tally.done].entries()) {
    patch(tally.progress, `Ending ${number(at)} of ${number(tally.done.size)}`);
    await call("cancel", { id });
  }
}

function reasons(refused) {
  const byReason = new Map();
  for (const [id, reason] of refused) byReason.set(reason, [...(byReason.get(reason) ?? []), id]);
  return [...byReason].map(([reason, ids]) =>
    h(
      "li",
      `${number(ids.length)} refused: `,
      linked(reason),
      ids.slice(0, NAMED_FOR_A_REASON).map((id) => [" ", link("run", id)]),
      ids.length > NAMED_FOR_A_REASON && " …",
    ),
  );
}
