// JSON in which a number stays as it was written, be it 10.0 or an integer that a double can't hold.

// Such a number passes through the built-in parser as a string that no payload could contain.
const MARK = crypto.randomUUID();
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");

class Written extends Number {
  constructor(text) {
    super(text);
    this.toJSON = () => MARK + text;
  }
}

export function parse(text) {
  let marked = false;
  const safe = text.replace(TOKEN, (token) => {
    if (token.startsWith('"') || String(Number(token)) === token) return token;
    marked = true;
    return `"${MARK}${token}"`;
  });
  const revive = (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? new Written(value.slice(MARK.length)) : value;
  return JSON.parse(safe, marked ? revive : null);
}

export const stringify = (value, indent) => JSON.stringify(value ?? null, null, indent).replace(MARKED, "$1");

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Written);
