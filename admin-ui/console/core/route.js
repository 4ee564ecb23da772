// The URL holds all that a link should bring back: `#/SECTION/NAME?tab=&search=&sort=&after=`.

/** @typedef {Record<string, string | string[] | null>} Query */

const changes = new EventTarget();
addEventListener("hashchange", () => refresh());

/** Calls `listener` when the URL has changed, or an action has made the screen stale. @param {() => void} listener */
export const onChange = (listener) => changes.addEventListener("change", listener);

export const refresh = () => void changes.dispatchEvent(new Event("change"));

export function current() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...name] = path.split("/");
  return { section, name: decode(name.join("/")), query: new URLSearchParams(query.join("?")) };
}

/** A URL that was typed may have a bare `%`. @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @param {string} key */
export const parameter = (key) => current().query.get(key) ?? "";

/** @param {string} section @param {string} [name] @param {Query} [query] @param {URLSearchParams} [base] */
export function href(section, name = "", query = {}, base = new URLSearchParams()) {
  for (const [key, values] of Object.entries(query)) {
    base.delete(key);
    for (const value of [values || []].flat()) base.append(key, value);
  }
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${base.size ? `?${base}` : ""}`;
}

/** This page with some parameters changed. @param {Query} changed */
export function here(changed) {
  const { section, name, query } = current();
  return href(section, name, changed, query);
}

/** @param {string} target */
export function go(target) {
  location.hash = target;
}

/** For typing, which should not leave an entry in the history for each letter. @param {string} target */
export function replace(target) {
  history.replaceState(null, "", target);
  refresh();
}
