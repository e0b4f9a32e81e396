// A machine as a picture, with its current state and the transitions that it has taken.

import { h, svg } from "../lib/dom.js";
import { STATE_HEIGHT, clipped, layout } from "../lib/layout.js";
import { to } from "../lib/routes.js";

const HALF = STATE_HEIGHT / 2;

export function diagram(name, { initial, transitions, state: current, history = [] }) {
  if (!initial) return h("p.muted.padded", "The app doesn't declare this machine, so it can't be drawn.");
  const { states, edges, box } = layout(initial, transitions);
  const taken = (from, next) => history.some((it) => it.from_state === from.name && it.to_state === next.name);
  const visited = new Set(history.map((it) => it.from_state));
  const [start] = states;
  return h(
    "div.diagram",
    { tabindex: 0 },
    svg(
      "svg",
      {
        role: "group",
        "aria-label": `The states of ${name}${current ? `, with ${current} marked` : ""}`,
        viewBox: `${box.left} 0 ${box.width} ${box.height}`,
        width: box.width,
        height: box.height,
        style: `min-width:${0.7 * box.width}px`, // Any smaller and it can't be read, so it scrolls.
      },
      svg(
        "g.edge",
        svg("circle", { cx: start.x, cy: start.y - HALF - 24, r: 4 }),
        svg("path", { d: `M${start.x} ${start.y - HALF - 24}v22` }),
        arrow(start.x, start.y - HALF, 0),
      ),
      edges.map((edge) => transition(edge, taken(edge.from, edge.to))),
      states.map((each) => each.loop && loop(each, taken(each, each))),
      states.map((each) =>
        svg(
          "a.state",
          {
            href: to("machines", { name, state: each.name }),
            "aria-label": `Instances that are ${each.name}`,
            "data-current": each.name === current,
            "data-visited": visited.has(each.name),
          },
          svg("rect", {
            x: each.x - each.width / 2,
            y: each.y - HALF,
            width: each.width,
            height: 2 * HALF,
            rx: each.out.size ? 8 : HALF,
          }),
          text(each.x, each.y, each.name),
        ),
      ),
    ),
  );
}

const text = (x, y, words, attributes) => svg("text", { x, y, ...attributes }, svg("title", words), clipped(words));
const arrow = (x, y, turn) =>
  svg("polygon", { points: "0,0 -4,-7 4,-7", transform: `translate(${x} ${y}) rotate(${turn})` });

/** Transitions meet a state side by side, in the order in which they come. */
function port(state, neighbours, neighbour) {
  const at = [...neighbours].sort((a, b) => a.x - b.x).indexOf(neighbour);
  return state.x + (state.width - 16) * ((at + 1) / (neighbours.length + 1) - 0.5);
}

function transition({ points, upper, lower, to: next, label }, isTaken) {
  const first = { x: port(upper, upper.below, points[1]), y: upper.y + HALF };
  const last = { x: port(lower, lower.above, points.at(-2)), y: lower.y - HALF };
  const stops = [{ ...first, y: first.y + 5 }, ...points.slice(1, -1), { ...last, y: last.y - 5 }];
  const curves = stops.slice(1).map(({ x, y }, at) => {
    const middle = (stops[at].y + y) / 2;
    return `C${stops[at].x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return svg(
    "g.edge",
    { "data-taken": isTaken },
    svg("path", { d: `M${first.x} ${first.y}v5${curves.join("")}v5` }),
    next === lower ? arrow(last.x, last.y, 0) : arrow(first.x, first.y, 180),
    text(points[1].x, points[1].y, label),
  );
}

function loop({ x, y, width, loop: label }, isTaken) {
  const side = x + width / 2;
  return svg(
    "g.edge",
    { "data-taken": isTaken },
    svg("path", { d: `M${side} ${y - 8}h8c20 0 20 16 0 16h-6` }),
    arrow(side, y + 8, 90),
    text(side + 30, y, label, { class: "beside" }),
  );
}
