// A browser would drop these, draw them as boxes, or let them reverse the text that follows.
const CONTROLS = /(?![\t\n]|\r\n)[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;
const escaped = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
const spelled = (child) => (typeof child === "string" ? child.replace(CONTROLS, escaped) : child);

// The one way in which the page is built. A string child is always a text node, never markup.
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const { style, ...rest } = properties ?? {};
  element.classList.add(...classes);
  Object.assign(element, rest);
  Object.assign(element.style, style);
  for (const child of children.flat()) if (child || child === 0) element.append(spelled(child));
  return element;
}

export const link = (view, query) => `#${view}?${new URLSearchParams(query)}`;
export const badge = (word) => h(`span.badge.${word}`, null, word);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const facts = (...each) =>
  h("p.facts", null, each.filter(Boolean).map((fact) => h("span", null, fact)));
export const count = (number) => number.toLocaleString("en");
export const percent = (share) => `${100 * share}%`;
export const moment = (at) =>
  new Date(1000 * at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds > 0 && seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

// Links, from `{ text: address }`. Those without an address are left out.
export function pager(links) {
  const given = Object.entries(links).filter(([, href]) => href);
  return h("div.pager", null, given.map(([text, href]) => h("a", { href }, text)));
}

export function table(headings, rows) {
  const head = h("tr", null, headings.map((heading) => h("th", null, heading)));
  // A narrow page stacks the cells, each under its own heading.
  const cell = (content, n) => h("td", null, content && h("small", null, headings[n]), content);
  const body = rows.map((cells) => h("tr", null, cells.map(cell)));
  return h("div.card", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}
