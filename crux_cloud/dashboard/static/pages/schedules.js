// Schedules, by workflow and tag.

import { changeSchedule, deleteSchedule } from "../actions/schedules.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { relative } from "../lib/format.js";
import { go, to } from "../lib/routes.js";
import { overview } from "../lib/stack.js";
import { workflowAndTagFilters } from "../parts/filters.js";
import { button } from "../parts/controls.js";
import { heading, link, table } from "../parts/data.js";
import { empty, live } from "../parts/states.js";
import { asArgument, tagLinks } from "../parts/tags.js";

export default {
  title: "Schedules",
  async load({ workflow, tag, failing, after }) {
    const tags = asArgument(tag);
    if (tags === null) return { schedules: [], next: null };
    return call("schedules", { workflow, tags, after, failing: Boolean(failing) });
  },
  isLive: () => true,
  render: ({ schedules, next }, view) => [
    heading("Schedules", null, live()),
    filters(view.query),
    h("div.card.schedules", schedules.length ? scheduleTable(schedules, view) : nothing(view.query)),
    pager(view.query, next),
  ],
};

const scheduleTable = (schedules, view) =>
  table(
    ["Schedule", "Times", "Tagged", "Next", "Latest", "Edit"],
    schedules.map((each) => [
      each.id,
      [
        h("strong", each.id),
        h("div", h("a", { href: to("runs", { workflow: each.workflow }) }, each.workflow)),
        each.error && h("div.failing", each.error.message),
      ],
      [h("code", each.cron), h("div.muted", each.timezone)],
      tagLinks(each.tags),
      relative(each.next_at),
      each.last_run_id ? link("run", each.last_run_id) : h("span.muted", "No run yet"),
      each.is_declared
        ? h("span.muted", { title: "Change the workflow's cron=, and deploy." }, "In the code")
        : [
            button("Change", () => changeSchedule(view, each), { "aria-label": `Change ${each.id}` }),
            button("Delete", () => deleteSchedule(view, each), { "aria-label": `Delete ${each.id}` }),
          ],
    ]),
  );

function filters({ workflow, tag, failing }) {
  const tab = (label, value) =>
    h(
      "a",
      {
        id: `show-${label}`,
        href: to("schedules", { workflow, tag, failing: value }),
        "aria-current": Boolean(value) === Boolean(failing) && "true",
      },
      label,
    );
  return h(
    "div.filters",
    ...workflowAndTagFilters(overview.workflows, { workflow, tag }, (changed) =>
      go("schedules", { workflow, tag, failing, ...changed }),
    ),
    h("nav.tabs", { "aria-label": "Health" }, tab("all"), tab("failing", "yes")),
  );
}

const pager = (query, next) =>
  (query.after || next) &&
  h(
    "nav.pager",
    { "aria-label": "Pages" },
    query.after && h("a.button", { href: to("schedules", { ...query, after: null }) }, "First"),
    next && h("a.button", { href: to("schedules", { ...query, after: next }) }, "More"),
  );

function nothing({ workflow, tag, failing, after }) {
  if (asArgument(tag) === null) return empty("That is no tag", "Write a tag as name=value, such as customer=c7.");
  if (workflow || tag || failing || after)
    return empty("No such schedules", h("a", { href: to("schedules") }, "Show all schedules"));
  return empty("No schedules", "Give a workflow a ", h("code", "cron="), ", or call ", h("code", "app.schedules.put()"), ".");
}
