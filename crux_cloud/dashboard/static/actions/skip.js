// Moving the clock of `crux dev` on.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { utc } from "../lib/format.js";
import { now } from "../lib/stack.js";
import { button, field, input } from "../parts/controls.js";
import { ask, keys } from "./dialog.js";

export function skip(view) {
  const keyFor = keys();
  const duration = input("duration", { value: "1h", required: true });
  const choose = (text) => () => {
    duration.value = text;
  };
  ask(view, {
    title: "Skip time",
    verb: "Skip",
    body: [
      h("p", `It is ${utc(now())}. Every timer, timeout and schedule on the way runs, in order.`),
      field("Duration", duration, "Such as 90s, 1h30m or 7d. The clock can't go back."),
      h(
        "div.actions",
        ["1m", "15m", "1h", "1d", "7d"].map((text) => button(text, choose(text))),
      ),
    ],
    async act(values) {
      const skipped = await call("skip", {
        duration: values.duration.trim(),
        idempotency_key: keyFor(values.duration),
      });
      return `It is now ${utc(skipped.now)}.`;
    },
  });
}
