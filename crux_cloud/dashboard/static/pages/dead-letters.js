// What was given up on. It is never polled: reading a queue hides its messages from other readers.

import { ask } from "../actions/dialog.js";
import { call } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number, relative } from "../lib/format.js";
import { abridged, button } from "../parts/controls.js";
import { card, errorReport, facts, heading, json, link, table } from "../parts/data.js";
import { empty } from "../parts/states.js";

const KINDS = { subscribers: "Subscribers", ingest: "Ingest", stream: "Stream batches" };

export default {
  title: "Dead letters",
  load: () => call("dead_letters"),
  render({ counts, letters, being_tried: beingTried }, view) {
    const cards = Object.keys(KINDS)
      .map((kind) =>
        section(
          view,
          kind,
          counts[kind],
          letters.filter((letter) => letter.kind === kind),
        ),
      )
      .filter(Boolean);
    return [
      heading(
        "Dead letters",
        "Mend the cause, then redrive.",
        button("Refresh", () => view.refresh()),
      ),
      beingTried.length > 0 && redriven(beingTried),
      cards.length
        ? cards
        : h("div.card", empty("No dead letters", "No subscriber, ingest or stream batch has been given up on.")),
    ];
  },
};

function section(view, kind, counted, letters) {
  const total = Math.max(counted, letters.length); // SQS's counts are approximate.
  if (!total) return null;
  return card(
    KINDS[kind],
    h(
      "ul.letters",
      abridged(view, kind, letters, (letter) => row(view, letter), { ends: 10 }),
    ),
    h("span.muted", total > letters.length ? `${letters.length} of about ${number(total)}` : number(total)),
    total > 1 && button("Redrive all", () => redrive(view, kind, null, `all ${number(total)} dead letters`)),
  );
}

/** A stranger may have written the message, so its fields can be of any type. */
function row(view, letter) {
  const { kind, id, summary, at, event_id: event } = letter;
  const isOpen = view.state.get(id) ?? false;
  const toggle = { type: "button", "aria-expanded": String(isOpen), onclick: () => view.set(id, !isOpen) };
  return h(
    "li",
    { "data-key": id },
    h(
      "div.letter",
      h("button.toggle", toggle, h("span", String(summary))),
      typeof event === "string" && link("event", event, "event"),
      h("span.muted", relative(at)),
      button("Redrive", () => redrive(view, kind, id, "this dead letter")),
    ),
    isOpen && details(view, letter),
  );
}

const details = (view, { id, body, event, error }) =>
  h(
    "div.details",
    facts({ Id: h("code", id), Attempts: error && String(error.attempts) }),
    error && [h("h3", "Last error"), errorReport(error)],
    event ? [h("h3", "Payload"), json(view, id, event.payload)] : body && h("pre", { tabindex: 0 }, body),
  );

const redriven = (tries) =>
  card(
    "Being tried again",
    table(
      ["Subscriber", "Event", "When"],
      tries.map(({ subscriber, event_id: id, event, at }) => [
        `${subscriber} ${id}`,
        subscriber,
        link("event", id, event?.name),
        relative(at),
      ]),
    ),
    h("span.muted", "Each leaves this list once its subscriber has succeeded, or has been given up on again."),
  );

const redrive = (view, kind, id, what) =>
  ask(view, {
    title: `Redrive ${what}?`,
    body: h("p", "What is redriven is delivered again. If it still fails, it stays here or comes back."),
    verb: "Redrive",
    act: async () => `Redrove ${count((await call("redrive", { kind, id })).redriven, "dead letter")}.`,
  });
