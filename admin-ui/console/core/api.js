// The console's only way to the broker: its public REST API.

/** @import { Listing } from "./types.js" */

/** Only reads time out. A move of millions of messages takes as long as it takes. */
const READ_TIMEOUT_MS = 15_000;

export class Problem extends Error {
  /** @param {string} code The API's, or `unreachable`. @param {string} detail */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** @param {unknown} error */
export const codeOf = (error) => (error instanceof Problem ? error.code : "unknown");

/** @param {unknown} error */
export const detailOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} segment */
function encode(segment) {
  // A browser resolves these however they are escaped, so the request would reach something else.
  if (segment === "." || segment === "..") {
    throw new Problem("invalid", `A browser cannot put the name "${segment}" in a URL. Use the command line for it.`);
  }
  return encodeURIComponent(segment);
}

/**
 * @param {string} method
 * @param {string[]} path
 * @param {object} [options]
 * @param {Record<string, string | number | null | undefined>} [options.query]
 * @param {object} [options.body]
 * @param {Record<string, string>} [options.headers]
 * @param {AbortSignal} [options.signal]
 * @returns {Promise<any>}
 */
export async function request(method, path, { query = {}, body, headers, signal } = {}) {
  // Relative, so that a proxy can serve the console under a prefix.
  const url = new URL(`api/v1/${path.map(encode).join("/")}`, document.baseURI);
  for (const [key, value] of Object.entries(query)) {
    if (value != null && value !== "") url.searchParams.set(key, String(value));
  }
  let response, text;
  try {
    // Without the first, a refusal would make the browser ask for a password itself.
    headers = { "x-requested-with": "console", ...(body && { "content-type": "application/json" }), ...headers };
    response = await fetch(url, { method, headers, body: body && JSON.stringify(body), signal, cache: "no-store" });
    text = await response.text();
  } catch {
    const doubt = method === "GET" ? "" : " It may have done some or all of this, so look before you try again.";
    throw new Problem("unreachable", `The broker did not answer.${doubt}`);
  }
  const answer = response.headers.get("content-type")?.includes("json") ? JSON.parse(text) : null;
  if (response.ok) return answer;
  // An error without a problem document comes from a proxy.
  throw new Problem(answer?.code ?? "unreachable", answer?.detail ?? `The answer was HTTP ${response.status}.`);
}

/** @param {string[]} path @param {Record<string, string | number | null | undefined>} [query] */
export const get = (path, query) => request("GET", path, { query, signal: AbortSignal.timeout(READ_TIMEOUT_MS) });

/** @param {string[]} path @param {object} [body] @param {AbortSignal} [signal] */
export const post = (path, body = {}, signal) => request("POST", path, { body, signal });

/**
 * The first items of a list by a field, largest first, without those where it is zero or null.
 * @param {string} list @param {string} field @param {number} limit
 */
export async function largest(list, field, limit) {
  /** @type {Listing<any>} */
  const { items } = await get([list], { sort: `-${field}`, limit });
  return items.filter((item) => item[field]);
}
