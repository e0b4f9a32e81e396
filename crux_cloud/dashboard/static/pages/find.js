// What an id, a key or a tag leads to.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { to } from "../lib/routes.js";
import { card, eventTable, heading, instanceTable, runTable } from "../parts/data.js";
import { empty, live } from "../parts/states.js";
import { written } from "../parts/tags.js";

const HELP = [
  "Give the id of a run, an event or a machine's instance, the value of a workflow's key=, or a tag as name=value. ",
  "The last six digits of an id find a recent run or event. A key finds the last run that held it.",
];

export default {
  title: "Find",
  load: ({ text = "" }) => call("find", { text }),
  isLive: () => true,
  render: ({ runs, events, instances, tag, tagged }, { query }) => [
    heading("Find", h("code.whole", query.text), live()),
    events.length > 0 && card("Event", eventTable(events)),
    runs.length > 0 && card("Runs", runTable(runs)),
    tagged.runs.length > 0 && taggedRuns(written(Object.entries(tag)[0]), tagged),
    instances.length > 0 && card("Machines", instanceTable(instances)),
    [runs, events, instances, tagged.runs].flat().length === 0 && h("div.card", empty("Nothing found", HELP)),
  ],
};

const taggedRuns = (tag, { runs, next }) =>
  card("Runs with this tag", runTable(runs), h("a.end", { href: to("runs", { tag }) }, next ? "See all" : "Open in Runs"));
