// Building the page, and changing it in place.

// A browser would drop these, draw them as boxes, or let them reverse the text that follows.
const CONTROLS = /(?![\t\n]|\r\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;
const escaped = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) =>
      child instanceof Node ? child : new Text(`${child}`.replace(CONTROLS, escaped)),
    );
}

// The one way in which the page is built. A string child is always a text node, never markup.
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const { style, ...rest } = properties ?? {};
  element.classList.add(...classes);
  element.append(...nodesOf(children));
  Object.assign(element, rest);
  Object.assign(element.style, style);
  return element;
}

// Give `parent` these children, changing as little as possible, so that a refresh disturbs neither
// the focus nor a selection. A child is matched with the old one that has its `key`, or else by
// its position. An element that has state of its own, like a form, needs a key that no other has.
export function render(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter((node) => node.key).map((node) => [node.key, node]));
  const unkeyed = old.filter((node) => !node.key);
  const wanted = nodesOf(children).map((node) => {
    const twin = node.key ? keyed.get(node.key) : unkeyed.shift();
    return twin !== node && twin?.nodeName === node.nodeName ? patched(twin, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patched(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a <details> is open is for the reader to say.
    if (value === old.getAttribute(name) || name === "open") continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style")
      old.style.cssText = value; // the CSP forbids setting the attribute
    else old.setAttribute(name, value);
  }
  render(old, [...fresh.childNodes]);
  return old;
}
