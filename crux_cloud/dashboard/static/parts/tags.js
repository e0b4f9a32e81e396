// A run's tags. In an address, one is written `name=value`.

import { h } from "../lib/dom.js";
import { to } from "../lib/routes.js";

export const written = ([name, value]) => `${name}=${value}`;

/** The `tags` argument of an operation, for an address's `tag`. The server refuses one that has no value. */
export function asArgument(tag) {
  if (!tag) return undefined;
  const [, name, value] = /^([^:=]*)[:=]?(.*)$/s.exec(tag);
  return { [name]: value };
}

export const tagLinks = (tags) =>
  Object.entries(tags)
    .map(written)
    .map((tag) => h("div", h("a", { href: to("runs", { tag }) }, h("code", tag))));
