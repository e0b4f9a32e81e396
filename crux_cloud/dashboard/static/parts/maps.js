// How far each `step.map` of a run has got, and which of its children have failed.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { to } from "../lib/routes.js";
import { badge, card, link, table } from "./data.js";

const MAPS_SHOWN = 5;

export const mapCounts = ({ done, failed, running, total }) =>
  `${number(done)} done, ${number(failed)} failed, ${number(running)} running of ${number(total)}`;

/** A card for each of the last maps that are unfinished or have failed children. */
export const maps = (run) =>
  run.steps
    .filter(({ map }) => map && map.done < map.total)
    .slice(-MAPS_SHOWN)
    .map((step) =>
      card(
        `Map ${step.branch ? `${step.branch}.` : ""}${step.name}`,
        [
          h("progress.map", { max: step.map.total, value: step.map.done + step.map.failed, "aria-label": "Ended" }),
          failures(step.map),
        ],
        h("span.muted", mapCounts(step.map)),
      ),
    );

function failures({ failures: shown, failed }) {
  if (!shown.length) return null;
  const rows = shown.map((child) => [
    child.id,
    String(child.item),
    link("run", child.id, child.workflow),
    badge(child.status),
    child.reason,
  ]);
  const all = to("runs", { workflow: shown[0].workflow, status: "failed" });
  return [
    table(["Item", "Child", "Status", "Reason"], rows),
    failed > shown.length &&
      h("p.map", `These are the first ${shown.length}. `, h("a", { href: all }, "See all failed runs of this workflow")),
  ];
}
