// Shows the page that the address names.

import { takeToken } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { current, to } from "./lib/routes.js";
import { View } from "./lib/view.js";
import builds from "./pages/builds.js";
import deadLetters from "./pages/dead-letters.js";
import event from "./pages/event.js";
import events from "./pages/events.js";
import find from "./pages/find.js";
import limits from "./pages/limits.js";
import machine from "./pages/machine.js";
import machines from "./pages/machines.js";
import overview from "./pages/overview.js";
import run from "./pages/run.js";
import runs from "./pages/runs.js";
import schedules from "./pages/schedules.js";
import { bar } from "./parts/bar.js";
import { empty } from "./parts/states.js";

const PAGES = new Map([
  ...Object.entries({ overview, runs, run, events, event, machines, machine, limits, schedules, builds, find }),
  ["dead-letters", deadLetters],
]);
const NOWHERE = {
  title: "Not found",
  load: async () => ({}),
  render: () => empty("There is no such page", h("a", { href: to("runs") }, "Go to the runs")),
};
const main = document.getElementById("page");
/** For each entry of the browser's history, where the reader was and what they had opened or typed. */
const visits = new Map();
let view = null;
let visit = null;

function beginVisit() {
  if (visit) visit.scroll = scrollY;
  if (!history.state) history.replaceState(crypto.randomUUID(), "");
  visit = visits.get(history.state) ?? { scroll: 0, state: new Map() };
  visits.set(history.state, visit);
}

function show() {
  takeToken();
  beginVisit();
  const { page: name, query } = current();
  const page = PAGES.get(name) ?? NOWHERE;
  const [isFirst, focused] = [!view, main.contains(document.activeElement) && document.activeElement.id];
  view?.close();
  document.querySelector("dialog")?.close();
  document.title = `${page.title} · crux`;
  main.replaceChildren();
  let [refocus, scroll] = [focused, visit.scroll];
  view = new View(main, page, query, visit.state, (hasData) => {
    if (hasData && scroll) {
      scrollTo(0, scroll);
      scroll = 0;
    }
    patch(document.getElementById("bar"), bar(page.section ?? name, view));
    // A filter changes the address, and whoever used it from the keyboard is still on it.
    const control = refocus && document.activeElement === main && document.getElementById(refocus);
    if (control) {
      control.focus();
      refocus = null;
    }
  });
  if (!isFirst) main.focus({ preventScroll: true });
  scrollTo(0, 0);
  view.refresh();
}

history.scrollRestoration = "manual"; // The browser would try before the page has its data.
addEventListener("hashchange", show);
addEventListener("click", ({ target }) => {
  if (target.closest("a")?.getAttribute("href") === location.hash) view.refresh();
});
addEventListener("keydown", (press) => {
  if (press.key !== "/" || press.ctrlKey || press.metaKey || press.target.closest("input, textarea, dialog")) return;
  press.preventDefault();
  const search = document.getElementById("search");
  search.focus();
  search.select();
});
show();
