// What the waterfall and the conversation share: a list of steps, which a click opens.
import { get } from "./api.js";
import { badge } from "./badges.js";
import { h, render } from "./dom.js";
import { moment, noteOf, terms } from "./parts.js";

// `create(row)` makes a step's `{ element, update }`. It is kept, so that an open one stays open.
export function stepList(create) {
  const [element, steps] = [h("div.steps"), new Map()];

  function update(rows) {
    for (const row of rows) {
      if (!steps.has(row.id)) steps.set(row.id, create(row));
      const [step, latest] = [steps.get(row.id), JSON.stringify(row)];
      if (step.shown !== latest) step.update(row);
      step.shown = latest;
    }
    render(
      element,
      rows.map((row) => steps.get(row.id).element),
    );
  }

  return { element, update };
}

// A step as a button that opens its details. `contentOf(row)` gives what the button shows.
export function openable(run, { id, kind, depth }, contentOf) {
  const hasDetails = kind !== "now" && kind !== "event";
  const button = h("button.row", {
    onclick: toggle,
    ariaExpanded: false,
    disabled: !hasDetails,
  });
  const panel = h("div.detail", { hidden: true });
  let standing;

  function toggle() {
    panel.hidden = !panel.hidden;
    button.ariaExpanded = !panel.hidden;
    if (!panel.hidden) fill();
  }

  const fill = async () =>
    render(
      panel,
      await get("detail", { id: run, step: id }).then(details, ({ message }) => message),
    );

  function update(row) {
    render(button, contentOf(row));
    const latest = JSON.stringify([row.status, row.badges]);
    if (latest !== standing && !panel.hidden) fill();
    standing = latest;
  }

  return {
    element: h(`div.line.${kind}${depth ? "" : ".outer"}`, { key: id }, button, panel),
    update,
  };
}

export function summaryOf({ name, label, badges, status, depth }) {
  const what = h(
    "span.what",
    null,
    h("b", null, name),
    badges.map(badge),
    h("span.label", null, label),
  );
  const note = status.note && h("span.note", null, noteOf(status));
  return h("span.summary", { style: { paddingLeft: `${depth}rem` } }, what, note);
}

export const pictures = (images) =>
  images.map((src) => h("img", { src, alt: "An attached image" }));

function details({ arguments: given, events, parts, images }) {
  const history = events.map(([at, text]) => h("div", null, `${moment(at)}: ${text}`));
  return terms("context", [
    ["Arguments", terms("values", given)],
    ["History", history.length > 0 && history],
    ...parts.map(([title, text]) => [title, h("samp", null, text)]),
    ["Images", images.length > 0 && pictures(images)],
  ]);
}
