// The code of each deploy, and the runs that are pinned to it. It is never polled, since it reads every live run.

import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, relative } from "../lib/format.js";
import { button } from "../parts/controls.js";
import { card, heading, link, table } from "../parts/data.js";

export default {
  title: "Builds",
  load: () => call("builds"),
  render: ({ builds }, view) => [
    heading(
      "Builds",
      "A run that the deployed code doesn't fit is pinned to the build that it last ran on. Fixes don't reach it.",
      button("Refresh", () => view.refresh()),
    ),
    builds.filter((each) => each.pinned > 0).map(pinnedRuns),
    card(
      "All builds",
      table(
        ["Build", "Status", "Published", "Pinned runs", "Unfinished runs", "Failed runs"],
        builds.map((each) => [
          each.build,
          h("strong", each.build),
          each.status,
          each.published_at && relative(each.published_at),
          ...[each.pinned, each.live, each.failed].map((it) => number(it)),
        ]),
      ),
    ),
  ],
};

function pinnedRuns({ build, pinned, pinned_runs: runs }) {
  const rows = runs.map(({ id, workflow, pin }) => [id, link("run", id, workflow), relative(pin.since), pin.reason]);
  const shown = pinned > runs.length ? `the oldest ${runs.length} of ${number(pinned)}` : number(pinned);
  return card(
    `Pinned to build ${build}`,
    table(["Run", "Since", "Why the deployed code doesn't fit"], rows),
    h("span.muted", shown),
  );
}
