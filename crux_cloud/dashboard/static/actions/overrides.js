// Overriding a limit's settings, and ending an override.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { field, input } from "../parts/controls.js";
import { ask } from "./dialog.js";

const countIn = (text) => (text ? Number(text) : null);
const countInput = (name, value) => input(name, { type: "number", min: 1, value: value ?? "" });

/** Without an `override` to change, it asks for the key too. */
export const setLimit = (view, name, declared, override) =>
  ask(view, {
    title: `Override ${name}`,
    body: [
      h("p", "An override lasts until it is reset, through any deploys. A setting that is left empty isn't overridden."),
      override
        ? h("p", override.key ? ["For the key ", h("code", override.key), "."] : "For the whole limit.")
        : field("Key", input("key"), "Leave it empty for the whole limit."),
      declared.concurrency && field("Concurrency", countInput("concurrency", override?.concurrency)),
      field("Rate", input("rate", { value: override?.rate ?? "" }), "Such as 10/s or 5000/1h."),
      field("Burst", countInput("burst", override?.burst)),
    ],
    verb: "Set",
    async act({ key, concurrency, rate, burst }) {
      const settings = { concurrency: countIn(concurrency), rate: rate || null, burst: countIn(burst) };
      await call("set_limit", { name, key: (override?.key ?? key) || null, ...settings });
      return `The override of ${name} is in force.`;
    },
  });

export const resetLimit = (view, { name, key, id }) =>
  ask(view, {
    title: `Reset ${name}?`,
    body:
      key === ""
        ? h("p", "The limit goes back to the settings in your code. The overrides of its keys stay.")
        : h("p", key ? ["The key ", h("code", key)] : "The erased key", " goes back to the whole limit's settings."),
    verb: "Reset",
    async act() {
      await call("reset_limit", { name, id });
      return `The override of ${name} has ended.`;
    },
  });
