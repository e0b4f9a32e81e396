// What a run has left behind, and what a cancel would do about it.

import { h } from "../lib/dom.js";
import { count, number } from "../lib/format.js";
import { notice } from "./states.js";

const NAMED = 10;
const LISTS = {
  failed: { tag: ["failed undo"], status: "failed", told: " failed." },
  uncertain: { tag: ["uncertain step"], status: "uncertain", told: " may have taken effect, and no undo covers it." },
  pending: { tag: ["pending undo"], status: "paused", told: " isn't undone until the run is cancelled." },
  kept: {
    tag: ["kept child", "kept children"],
    status: "paused",
    told: " is a child whose work stays, since its invoke has no undo=.",
  },
};
const filled = (undo) => Object.entries(LISTS).filter(([kind]) => undo?.[kind].length > 0);
const more = (items) => items.length > NAMED && ` and ${number(items.length - NAMED)} more`;
export const some = (items) => [items.slice(0, NAMED).map((item, at) => [at > 0 && ", ", item]), more(items)];

/** For a row of a list. */
export const undoTags = (undo) =>
  filled(undo).map(([kind, { tag, status }]) =>
    h("span.badge", { "data-status": status, title: undo[kind].join(", ") }, count(undo[kind].length, ...tag)),
  );

export function leftBehind(undo) {
  const lines = filled(undo).map(([kind, { told }]) => [
    undo[kind].slice(0, NAMED).map((name) => h("p", h("code", name), told)),
    undo[kind].length > NAMED && h("p", `…${more(undo[kind])}.`),
  ]);
  return lines.length > 0 && notice("warning", "Some effects may remain", lines);
}

/** `undos` are elements that name them. */
export const whatACancelDoes = (undos, children) => [
  undos.length > 0 && h("p", "This undoes ", some(undos), "."),
  children > 0 && h("p", `This cancels ${count(children, "child", "children")}, with their undos.`),
  h("p", "A run can't be retried once it is cancelled. To let it go on, mend the bug and retry it instead."),
];
