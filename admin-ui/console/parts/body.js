// A message's body as text, as JSON or in hex.

/** @import { Child } from "../core/dom.js" */
/** @import { Message } from "../core/types.js" */
import { div, h, render, span } from "../core/dom.js";
import { bytes } from "../core/format.js";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;
/** Bounds on the work that one body can cause. */
const MAX_INDENT = 32;
const MAX_COLOURED_TOKENS = 5000;

/** @param {string} body @param {boolean} isText */
const bytesOf = (body, isText) =>
  isText ? new TextEncoder().encode(body) : Uint8Array.from(atob(body), (byte) => byte.charCodeAt(0));

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Lays out the tokens as they were sent. Parsing and printing would round 64-bit ids. @param {string} text */
function indentJson(text) {
  const tokens = text.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const newline = (/** @type {number} */ step) => `\n${"  ".repeat(Math.min(MAX_INDENT, (depth += step)))}`;
  const parts = tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    if (token === ":") return ": ";
    if (tokens.length > MAX_COLOURED_TOKENS) return token;
    return span(tokens[index + 1] === ":" ? "json-key" : token.startsWith('"') ? "json-text" : "json-value", token);
  });
  return tokens.length > MAX_COLOURED_TOKENS ? [parts.join("")] : parts;
}

/** @param {Uint8Array} data */
function hexDump(data) {
  const lines = [];
  for (let start = 0; start < data.length; start += 16) {
    const row = [...data.subarray(start, start + 16)];
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = String.fromCharCode(...row.map((byte) => (byte >= 0x20 && byte < 0x7f ? byte : 0x2e)));
    lines.push(`${start.toString(16).padStart(8, "0")}  ${hex.padEnd(47)}  ${text}`);
  }
  return lines.join("\n");
}

/** @param {Message} message */
export function bodyViewer(message) {
  const [body, isText] = [message.body, message.body_encoding === "text"];
  if (body === null)
    return h("p", { className: "muted" }, `Only an admin sees the body, which is ${bytes(message.body_size)}.`);
  const data = bytesOf(body, isText);
  const hasJson = isText && isJson(body);
  /** @type {Record<string, () => Child[]>} */
  const views = {
    Text: () => [isText ? body : new TextDecoder().decode(data)],
    JSON: () => indentJson(body),
    Hex: () => [hexDump(data)],
  };
  const switcher = h("div", { className: "segments", role: "group", ariaLabel: "Show the body as" });
  const content = h("pre", { tabIndex: 0 });

  /** @param {string} chosen */
  function show(chosen) {
    const segment = (/** @type {string} */ view) => {
      const state = { ariaPressed: String(view === chosen), disabled: view === "JSON" && !hasJson };
      return h("button", { type: "button", ...state, onclick: () => show(view) }, view);
    };
    render(switcher, ...Object.keys(views).map(segment));
    content.className = chosen.toLowerCase();
    render(content, ...(data.length > 0 ? views[chosen]() : [span("muted", "The body is empty.")]));
  }

  show(hasJson ? "JSON" : isText ? "Text" : "Hex");
  const size = `${message.body_truncated ? `the first ${bytes(data.length)} of ` : ""}${bytes(message.body_size)}`;
  return div("field", div("actions", h("h3", { className: "grow" }, "Body ", span("muted", size)), switcher), content);
}
