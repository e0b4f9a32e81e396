// Calling the server's operations.

import { parse, stringify } from "./json.js";

const TOKEN = "crux-token";

/** Move the token out of the address bar. It is kept for other tabs, and is worthless once the command ends. */
export function takeToken() {
  const found = /^#token=([\w-]*)/.exec(location.hash);
  if (!found) return false;
  localStorage.setItem(TOKEN, found[1]);
  history.replaceState(null, "", "#/");
  return true;
}

export const call = (operation, args = {}) => post(operation, stringify(args));

/** The argument `name` is JSON that somebody has typed. It goes as it is, for the server to judge. */
export function callWithTyped(operation, args, name, typed) {
  const text = typed.trim() || "null";
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The ${name} is not valid JSON. ${error.message}`);
  }
  return post(operation, `${stringify(args).slice(0, -1)},"${name}":${text}}`);
}

/** An error has the fields of the problem document. */
async function post(operation, body) {
  const token = localStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response, answer;
  try {
    response = await fetch(`api/${operation}`, { method: "POST", headers, body });
    answer = parse(await response.text());
  } catch {
    throw Object.assign(new Error("The server doesn't answer. Is its command still running?"), { code: "offline" });
  }
  if (!response.ok) throw Object.assign(new Error(answer.detail), answer);
  return answer;
}
