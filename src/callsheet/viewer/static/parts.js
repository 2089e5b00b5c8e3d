// Formats and small elements that several screens share.
import { post, queryOf } from "./api.js";
import { h, render } from "./dom.js";

export const link = (view, query) => `#${view}?${queryOf(query)}`;
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (share) => `${100 * share}%`;
export const moment = (at) =>
  new Date(1000 * at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const noteOf = ({ note, at }) => (at ? `${note} (${moment(at)})` : note);

export function duration(seconds) {
  if (seconds == null) return "";
  if (seconds > 0 && seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(1000 * seconds)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

export const empty = (text) => h("p.empty", null, text);
export const facts = (...each) =>
  h(
    "p.facts",
    null,
    each
      .flat()
      .filter(Boolean)
      .map((fact) => h("span", null, fact)),
  );

// A line for each run that cannot be read, from `{ id: error }`.
export const damageOf = (unreadable, effect) =>
  Object.entries(unreadable).map(([id, error]) =>
    h("p.problem", null, `Run ${id} ${effect}. ${error}`),
  );

// Each label leads to the runs that have it.
export const labelLinks = (labels) =>
  Object.entries(labels).map(([name, value]) =>
    h("a", { href: link("runs", { label: `${name}=${value}` }) }, `${name}=${value}`),
  );

export const taintOf = ({ untrusted, private: secret }) => [
  untrusted && `Has read untrusted content from ${untrusted}`,
  secret && `Has read private data from ${secret}`,
];

// A list of `[title, content]` pairs. Those without content are left out.
export function terms(selector, pairs) {
  const given = pairs.filter(([, content]) => content);
  const items = given.map(([title, content]) => [h("dt", null, title), h("dd", null, content)]);
  return given.length > 0 && h(`dl.${selector}`, null, items);
}

// Links, from `{ text: address }`. Those without an address are left out.
export function pager(links) {
  const given = Object.entries(links).filter(([, href]) => href);
  return h(
    "div.pager",
    null,
    given.map(([text, href]) => h("a", { href, key: text }, text)),
  );
}

// Links to the forms of one screen, from `{ value: text }`.
export function tabs(texts, current, hrefOf) {
  const tab = ([value, text]) =>
    h("a", { href: hrefOf(value), ariaCurrent: value === current || null }, text);
  return h("div.tabs", null, Object.entries(texts).map(tab));
}

// `rows` are `[key, cells]`. A narrow page stacks the cells, each under its own heading.
export function table(headings, rows) {
  const head = h(
    "tr",
    null,
    headings.map((heading) => h("th", null, heading)),
  );
  const cell = (content, n) => h("td", null, content && h("small", null, headings[n]), content);
  const body = rows.map(([key, cells]) => h("tr", { key }, cells.map(cell)));
  return h("div.card", null, h("table", null, h("thead", null, head), h("tbody", null, body)));
}

// A button that says what will follow, and posts `body` to `path` only once that is confirmed.
export function confirmed(text, consequence, path, body) {
  const element = h("div.actions", { key: path });
  const button = (selector, label, onclick) => h(selector, { key: label, onclick }, label);
  const offer = (message) => render(element, button("button", text, ask), message);

  function ask() {
    const [yes, no] = [button("button.danger", "Confirm", act), button("button", "Cancel", cancel)];
    render(element, no, yes, h("span", null, consequence));
    no.focus();
  }

  function cancel() {
    offer();
    element.firstChild.focus();
  }

  async function act() {
    render(element, h("span", { role: "status" }, "Working…"));
    const error = await post(path, body).then(
      () => null,
      (error) => error,
    );
    offer(h(error ? "span.problem" : "span", { role: "status" }, error?.message ?? "Recorded."));
  }

  offer();
  return element;
}
