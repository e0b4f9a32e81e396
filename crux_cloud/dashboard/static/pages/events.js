// Events, by name or pattern.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { go, to } from "../lib/routes.js";
import { overview } from "../lib/stack.js";
import { input, onSubmit, pager, suggestions } from "../parts/controls.js";
import { eventTable, heading } from "../parts/data.js";
import { empty, live, notice } from "../parts/states.js";

export default {
  title: "Events",
  async load({ pattern, before, names_after: namesAfter }) {
    try {
      return await call("events", { pattern, before, names_after: namesAfter });
    } catch (error) {
      // A mistyped pattern must leave its field there to be mended.
      if (error.status === 400) return { events: [], refusal: error.message };
      throw error;
    }
  },
  isLive: (data, query) => !query.before && !data.refusal,
  render: ({ events, next, more_names_after: lastName, refusal }, { query }) => [
    heading("Events", null, !query.before && !refusal && live()),
    h(
      "form.filters",
      { onsubmit: onSubmit(({ pattern }) => go("events", { pattern: pattern.trim() })) },
      input("pattern", {
        value: query.pattern,
        list: "names",
        placeholder: "A name, or a pattern such as order.*",
        "aria-label": "Name or pattern",
      }),
      suggestions("names", overview.event_names),
      h("button", "Filter"),
    ),
    (lastName || query.names_after) && someNames(query, lastName),
    h("div.card", events.length ? eventTable(events) : nothing(query, refusal)),
    pager("events", query, next),
  ],
};

function someNames({ pattern, names_after: after }, last) {
  const range = [after && `after ${after}`, last && `up to ${last}`].filter(Boolean).join(" and ");
  const [label, next] = last ? ["Show the next names", last] : ["Show the first names", null];
  const link = h("a", { href: to("events", { pattern, names_after: next }) }, label);
  return notice("warning", "Too many names match for one list", `These events have the names ${range}. `, link);
}

function nothing({ pattern, before }, refusal) {
  if (refusal) return empty("That filter can't be used", refusal);
  if (before) return empty("No older events", "This is the end of the list.");
  if (pattern) return empty(`No events match ${pattern}`, h("a", { href: to("events") }, "Show all events"));
  return empty("No events yet", "Emit one, from your app or with the button above, and it appears here.");
}
