// Buttons, fields and other things to operate.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { to } from "../lib/routes.js";

export const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);

export const onSubmit = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.target)));
};

export const field = (label, control, hint) =>
  h("div.field", h("label", { for: control.id }, label), control, hint && h("small", hint));

export const input = (name, attributes) =>
  h("input", { id: `field-${name}`, name, autocomplete: "off", spellcheck: "false", ...attributes });

export const jsonInput = (name, text) =>
  h("textarea", { id: `field-${name}`, name, rows: 8, spellcheck: "false" }, text);

export const suggestions = (id, values) =>
  h(
    "datalist",
    { id },
    values.map((value) => h("option", { value })),
  );

export function pager(page, query, next) {
  if (!query.before && !next) return null;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    query.before && h("a.button", { href: to(page, { ...query, before: null }) }, "Newest"),
    next && h("a.button", { href: to(page, { ...query, before: next }), id: "older" }, "Older"),
  );
}

const MORE = 100;

/** List items for a long list's two `ends` and the most urgent between them, with a button in each gap. */
export function abridged(view, key, items, render, { ends = 15, urgency = () => 0 } = {}) {
  const opened = view.state.get(`gaps ${key}`) ?? [];
  const rows = [];
  const urgent = items
    .slice(ends, -ends)
    .filter(urgency)
    .sort((a, b) => urgency(b) - urgency(a))
    .slice(0, ends);
  let gap = null;
  items.forEach((item, at) => {
    const isShown =
      items.length <= 3 * ends ||
      at < ends ||
      at >= items.length - ends ||
      opened.some((from) => at >= from && at < from + MORE) ||
      urgent.includes(item);
    if (!isShown) return void (gap ??= at);
    if (gap !== null) {
      const [from, hidden] = [gap, at - gap];
      const label = hidden > MORE ? `Show ${MORE} of ${number(hidden)} more` : `Show ${hidden} more`;
      const open = () => view.set(`gaps ${key}`, [...opened, from]);
      rows.push(h("li.gap", { "data-key": at }, button(label, open, { class: "quiet" })));
    }
    gap = null;
    rows.push(render(item));
  });
  return rows;
}
