// Runs as bars, oldest first. A bar's height is how long its run took, and its colour is the outcome.

import { h } from "../lib/dom.js";
import { span, utc } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { now } from "../lib/stack.js";

export function chart(runs, places) {
  const took = (run) => run.took ?? now() - Date.parse(run.created_at);
  // One run that waits for days would flatten all those that have ended, so its bar is cut off.
  const ended = runs.filter((run) => run.took !== null);
  const longest = Math.max(1, ...(ended.length ? ended : runs).map(took));
  const bar = (run) => {
    const title = `${run.status}, ${span(took(run))}${run.took === null ? " so far" : ""}, from ${utc(run.created_at)}`;
    const link = { href: to("run", { id: run.id }), title, tabindex: -1, "data-key": run.id };
    return h(
      "a",
      link,
      h("span", { "data-status": run.status, style: `height:${100 * Math.min(took(run) / longest, 1)}%` }),
    );
  };
  return h(
    "div.chart",
    h("div.scale", h("span", span(longest)), h("span", "0")),
    h("div.bars", { style: `grid-template-columns:repeat(${places},1fr)` }, runs.toReversed().map(bar)),
  );
}
