// Builds and updates elements. Strings only ever become text nodes, so a name can never be markup.

/** @typedef {Node | string | null | undefined | false} Child */

/** @param {Child[]} children */
const nodesOf = (children) =>
  children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(child) : child));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} [properties] @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...nodesOf(children));
  return element;
}

/** @param {string} className @param {Child[]} children */
export const div = (className, ...children) => h("div", { className }, ...children);

/** @param {string} className @param {Child[]} children */
export const span = (className, ...children) => h("span", { className }, ...children);

/** @param {string} tag @param {Record<string, string | number>} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...nodesOf(children));
  return element;
}

/**
 * Makes `parent` show `children` by changing only what differs, so that focus and selected text survive a refresh.
 * The children are patterns that may be thrown away: keep no reference to them, and give them no handler but `onclick`.
 * @param {Element} parent @param {Child[]} children
 */
export function render(parent, ...children) {
  const [shown, wanted] = [[...parent.childNodes], nodesOf(children)];
  wanted.forEach((node, index) => (shown[index] ? update(shown[index], node) : parent.append(node)));
  shown.slice(wanted.length).forEach((node) => node.remove());
}

/** @param {ChildNode} shown @param {Node} wanted */
function update(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) {
    shown.replaceWith(wanted);
  } else if (shown instanceof Element && wanted instanceof Element) {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    if (shown instanceof HTMLElement && wanted instanceof HTMLElement) shown.onclick = wanted.onclick;
    if (shown instanceof HTMLInputElement && wanted instanceof HTMLInputElement) shown.checked = wanted.checked;
    render(shown, ...wanted.childNodes);
  } else if (shown.nodeValue !== wanted.nodeValue) {
    shown.nodeValue = wanted.nodeValue;
  }
}
