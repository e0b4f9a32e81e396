// Starting, answering, cancelling and retrying runs.

import { call, callWithTyped } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { overview } from "../lib/stack.js";
import { field, jsonInput } from "../parts/controls.js";
import { link } from "../parts/data.js";
import { ask, keys } from "./dialog.js";

export const WHAT_A_CANCEL_DOES =
  "A cancelled run takes no more steps, and can't be resumed. Steps with an undo are undone; the others stay done.";
export const WHAT_A_RETRY_DOES = "A run goes on from the failure that ended it. Steps that completed don't run again.";

export function start(view, chosen) {
  const keyFor = keys();
  const options = overview.workflows.map((name) => h("option", { value: name, selected: name === chosen }, name));
  ask(view, {
    title: "Start a run",
    verb: "Start",
    body: [
      field("Workflow", h("select", { id: "field-workflow", name: "workflow", required: true }, options)),
      field("Input", jsonInput("input", ""), "JSON. Leave it empty for None."),
    ],
    async act({ workflow, input }) {
      const args = { workflow, idempotency_key: keyFor(`${workflow} ${input}`) };
      return ["Started ", link("run", (await callWithTyped("trigger", args, "input", input)).id, workflow), "."];
    },
  });
}

export const answer = (view, run, { name, position }) =>
  ask(view, {
    title: `Answer ${name}`,
    verb: "Answer",
    body: field("Value", jsonInput("value", ""), 'JSON, such as true or "yes". A question takes one answer.'),
    async act({ value }) {
      if (!value.trim()) throw new Error("Give a value. It may be null.");
      await callWithTyped("answer", { id: run.id, position }, "value", value);
      return `Answered ${name}.`;
    },
  });

export const cancel = (view, run) =>
  ask(view, {
    title: `Cancel this run of ${run.workflow}?`,
    body: h("p", WHAT_A_CANCEL_DOES),
    verb: "Cancel run",
    isDangerous: true,
    act: async () =>
      (await call("cancel", { id: run.id })).cancelled ? "The run is cancelled." : "The run had already ended.",
  });

export const retry = (view, run) =>
  ask(view, {
    title: `Retry this run of ${run.workflow}?`,
    body: h("p", WHAT_A_RETRY_DOES, run.retries > 0 && ` This one has been retried ${count(run.retries, "time")}.`),
    verb: "Retry",
    async act() {
      await call("retry", { id: run.id });
      return "The run is going on.";
    },
  });
