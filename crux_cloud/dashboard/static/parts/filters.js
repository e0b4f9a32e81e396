// The controls that narrow a list to one workflow and one tag.

import { h } from "../lib/dom.js";

// `change` is called with the field that has changed, such as `{ tag: "customer=c7" }`.
export function workflowAndTagFilters(workflows, { workflow, tag }, change) {
  const option = (name) => h("option", { value: name, selected: name === workflow }, name);
  return [
    h(
      "select",
      { id: "workflow", "aria-label": "Workflow", onchange: (event) => change({ workflow: event.target.value }) },
      h("option", { value: "" }, "All workflows"),
      [...new Set([...workflows, workflow])].filter(Boolean).map(option),
    ),
    h("input", {
      id: "tag",
      type: "search",
      "aria-label": "Tag",
      placeholder: "A tag, such as customer=c7",
      value: tag ?? "",
      onchange: (event) => change({ tag: event.target.value.trim() }),
    }),
  ];
}
