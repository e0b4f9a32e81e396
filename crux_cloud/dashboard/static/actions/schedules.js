// Changing when a schedule ticks, and deleting one.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { utc } from "../lib/format.js";
import { field, input, suggestions } from "../parts/controls.js";
import { ask } from "./dialog.js";

export function changeSchedule(view, { id, cron, timezone }) {
  ask(view, {
    title: `Change ${id}`,
    verb: "Change",
    body: [
      field(
        "Cron",
        input("cron", { value: cron, required: true }),
        "Minute, hour, day of the month, month and day of the week, such as 30 9 * * MON-FRI.",
      ),
      field("Time zone", input("timezone", { value: timezone, required: true, list: "zones" })),
      suggestions("zones", Intl.supportedValuesOf("timeZone")),
    ],
    async act(times) {
      const changed = await call("change_schedule", { id, cron: times.cron.trim(), timezone: times.timezone.trim() });
      return `The next tick of ${id} is at ${utc(changed.next_at)}.`;
    },
  });
}

export function deleteSchedule(view, { id, workflow }) {
  ask(view, {
    title: `Delete ${id}?`,
    verb: "Delete",
    isDangerous: true,
    body: h("p", `It will start no more runs of ${workflow}. Those that it has started go on.`),
    async act() {
      await call("delete_schedule", { id });
      return `Deleted ${id}.`;
    },
  });
}
