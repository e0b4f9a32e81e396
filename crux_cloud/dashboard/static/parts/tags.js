// A run's tags. In an address, one is written `name=value`.

import { h } from "../lib/dom.js";
import { to } from "../lib/routes.js";

export const written = ([name, value]) => `${name}=${value}`;

/** The `tags` argument of an operation, for an address's `tag`. It is null if that is no tag. */
export function asArgument(tag) {
  if (!tag) return undefined;
  const parts = /^([^:=]+)[:=](.+)$/s.exec(tag);
  return parts && { [parts[1]]: parts[2] };
}

export const tagLinks = (tags) =>
  Object.entries(tags)
    .map(written)
    .map((tag) => h("div", h("a", { href: to("runs", { tag }) }, h("code", tag))));
