// Retrying or cancelling every run that a filter selects. They are listed first, so the count is what gets done.

import { call } from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { notice, toast } from "../parts/states.js";
import { ask } from "./dialog.js";
import { WHAT_A_CANCEL_DOES, WHAT_A_RETRY_DOES } from "./runs.js";

const MOST = 5000;
const ACTIONS = {
  retry: { verb: "Retry", done: "Retried", what: WHAT_A_RETRY_DOES },
  cancel: { verb: "Cancel", done: "Cancelled", what: WHAT_A_CANCEL_DOES, isDangerous: true },
};

export async function inBulk(view, operation, workflow, statuses) {
  const { verb, done, what, isDangerous } = ACTIONS[operation];
  let ids;
  try {
    ids = await selected(workflow, statuses);
  } catch (error) {
    return toast(notice("error", "That didn't work", error.message));
  }
  if (view.closed) return;
  if (!ids.length) return toast(`There are no runs to ${operation}.`);
  const [total, progress] = [ids.length, h("p.muted", { role: "status" })];
  ask(view, {
    title: `${verb} ${count(total, "run")}${workflow ? ` of ${workflow}` : ""}?`,
    body: [h("p", what), progress],
    verb: `${verb} ${count(total, "run")}`,
    isDangerous,
    async act() {
      const refused = [];
      for (const [at, id] of ids.entries()) {
        if (!progress.isConnected) return `${done} ${count(at - refused.length, "run")}, and stopped.`;
        patch(progress, `${number(at)} of ${number(ids.length)}`);
        await call(operation, { id }).catch((error) => refused.push({ id, error }));
      }
      ids = refused.map(({ id }) => id); // A second try is for these alone.
      const told = `${done} ${count(total - ids.length, "run")}.`;
      patch(progress, null);
      if (ids.length) throw new Error(`${told} ${number(ids.length)} refused. ${refused[0].error.message}`);
      return told;
    },
  });
}

/** Oldest first. */
async function selected(workflow, statuses) {
  const ids = new Set();
  for (const status of statuses) {
    for (let before; before !== null;) {
      const page = await call("runs", { workflow, status, before, limit: 500 });
      for (const run of page.runs) ids.add(run.id);
      if (ids.size > MOST)
        throw new Error(`That is more than ${number(MOST)} runs. Use crux runs, which has no limit.`);
      before = page.next;
    }
  }
  return [...ids].sort();
}
