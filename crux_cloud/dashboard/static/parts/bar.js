// The top of every page.

import { emit } from "../actions/emit.js";
import { skip } from "../actions/skip.js";
import { h } from "../lib/dom.js";
import { utc } from "../lib/format.js";
import { go, to } from "../lib/routes.js";
import { now, overview } from "../lib/stack.js";
import { button, onSubmit } from "./controls.js";

const SECTIONS = {
  overview: "Overview",
  runs: "Runs",
  events: "Events",
  machines: "Machines",
  limits: "Limits",
  schedules: "Schedules",
  builds: "Builds",
  "dead-letters": "Dead letters",
};

export function bar(section, view) {
  const links = Object.entries(SECTIONS).map(([page, label]) =>
    h("a", { href: to(page), "aria-current": page === section && "page" }, label),
  );
  return h(
    "div.bar",
    h(
      "div.brand",
      h("img", { src: "icon.svg", alt: "crux", width: 24, height: 24 }),
      h("strong", overview?.app ?? "crux"),
      overview && h("span.tag", overview.target),
    ),
    h("nav", { "aria-label": "Sections" }, links),
    h(
      "form.search",
      { role: "search", onsubmit: onSubmit(({ text }) => text.trim() && go("find", { text: text.trim() })) },
      h("input", {
        id: "search",
        name: "text",
        placeholder: "Id, key or tag",
        "aria-label": "Find by id or key",
        autocomplete: "off",
        spellcheck: "false",
      }),
      h("kbd", { "aria-hidden": "true" }, "/"),
    ),
    overview &&
      h(
        "div.actions",
        overview.can_skip && button("Skip time", () => skip(view), { title: `It is ${utc(now())}` }),
        button("Emit event", () => emit(view), { class: "primary" }),
      ),
  );
}
