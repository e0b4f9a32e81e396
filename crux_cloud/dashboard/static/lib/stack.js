// What the stack declares, and what time it is there. `crux dev` can be days ahead of the browser.

import { call } from "./api.js";

export let overview = null;
let readAt = 0;

export async function readOverview() {
  overview = await call("overview");
  readAt = performance.now();
}

export const overviewAge = () => (overview ? performance.now() - readAt : Infinity);
export const now = () => Date.parse(overview.now) + overviewAge();

/** Milliseconds. Reading a deployed stack costs money. */
export const pollInterval = () => (overview?.can_skip ? 1000 : 5000);

/** The machine whose transitions have this name, if any. */
export const machineBehind = (name) =>
  Object.entries(overview.machines).find(([machine, { transitions }]) =>
    Object.keys(transitions).some((state) => name === `${machine}.${state}`),
  )?.[0];

export const canEmit = (name) => !name.startsWith("crux.") && !machineBehind(name);
