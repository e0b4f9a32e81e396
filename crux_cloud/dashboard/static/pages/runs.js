// Runs, by workflow, status and tag.

import { inBulk } from "../actions/bulk.js";
import { start } from "../actions/start.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, to } from "../lib/routes.js";
import { overview } from "../lib/stack.js";
import { workflowAndTagFilters } from "../parts/filters.js";
import { button, pager } from "../parts/controls.js";
import { LIVE, STATUSES, heading, runTable } from "../parts/data.js";
import { empty, live } from "../parts/states.js";
import { asArgument } from "../parts/tags.js";

export default {
  title: "Runs",
  async load({ workflow, status, tag, before }) {
    const tags = asArgument(tag);
    return tags === null ? { runs: [], next: null } : call("runs", { workflow, status, tags, before });
  },
  isLive: () => true,
  render: ({ runs, next }, view) => [
    heading("Runs", null, live(), actions(view)),
    filters(view.query),
    h("div.card", runs.length ? runTable(runs) : nothing(view.query, next)),
    pager("runs", view.query, next),
  ],
};

function actions(view) {
  const { workflow, status, tag } = view.query;
  if (asArgument(tag) === null) return [];
  const canCancel = status ? [...LIVE, "failed"].includes(status) : Boolean(workflow || tag);
  return [
    status === "failed" && button("Retry all", () => inBulk(view, "retry")),
    canCancel && button("Cancel all", () => inBulk(view, "cancel")),
    overview.workflows.length > 0 && button("Start a run", () => start(view, workflow)),
  ];
}

function filters({ workflow, status, tag }) {
  const tab = (each) =>
    h(
      "a",
      {
        id: `status-${each}`,
        href: to("runs", { workflow, status: each, tag }),
        "aria-current": each === status && "true",
      },
      each ?? "all",
    );
  return h(
    "div.filters",
    ...workflowAndTagFilters(overview.workflows, { workflow, tag }, (changed) =>
      go("runs", { workflow, status, tag, ...changed }),
    ),
    h("nav.tabs", { "aria-label": "Status" }, [undefined, ...STATUSES].map(tab)),
  );
}

function nothing({ workflow, status, tag, before }, next) {
  if (asArgument(tag) === null) return empty("That is no tag", "Write a tag as name=value, such as customer=c7.");
  if (next) return empty("None among these runs", "A page reads a limited number. There may be some among older ones.");
  if (before) return empty("No older runs", "This is the end of the list.");
  if (!workflow && !status && !tag)
    return empty("No runs yet", "Emit an event that starts a workflow, and its run appears here.");
  const title = ["No", status, "runs", workflow && `of ${workflow}`, tag && `tagged ${tag}`].filter(Boolean).join(" ");
  return empty(title, h("a", { href: to("runs") }, "Show all runs"));
}
