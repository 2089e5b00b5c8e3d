// The form above a list. Its values live in the address, so a search can be kept or sent on.
import { h } from "./dom.js";
import { link } from "./parts.js";

const HOUR = 3600;
const PERIODS = {
  hour: ["Last hour", HOUR],
  day: ["Last 24 hours", 24 * HOUR],
  week: ["Last 7 days", 7 * 24 * HOUR],
  month: ["Last 30 days", 30 * 24 * HOUR],
};

// `fields` are `[label, name, properties]`. With `choices`, from value to text, one is a list.
export function filterForm(view, query, fields) {
  const periods = Object.entries(PERIODS).map(([value, [text]]) => [value, text]);
  const all = [
    ...fields,
    ["Began", "period", { choices: Object.fromEntries(periods) }],
    ["From", "from", { type: "date" }],
    ["To", "to", { type: "date" }],
  ];

  function field([label, name, { choices, ...properties }]) {
    const common = { name, id: `filter-${name}`, value: query[name] ?? "" };
    const option = ([value, text]) => h("option", { value }, text);
    const input = choices
      ? h(
          "select",
          { ...common, onchange: apply },
          Object.entries({ "": "Any", ...choices }).map(option),
        )
      : h("input", { ...properties, ...common });
    return h(`div.by-${name}`, null, h("label", { htmlFor: input.id }, label), input);
  }

  function apply(event) {
    event.preventDefault();
    const address = link(view, Object.fromEntries(new FormData(form)));
    if (address === location.hash) return;
    // Back returns to this form, which should then agree with its own address.
    for (const [, name] of all) form.elements[name].value = query[name] ?? "";
    location.hash = address;
  }

  const form = h(
    "form.filters",
    { key: "filters", onsubmit: apply },
    all.map(field),
    h("button", null, "Apply"),
  );
  return form;
}

// The period as the server takes it. Dates are local, and both of them are included.
export function timesOf({ period, from, to }) {
  const recent = Object.hasOwn(PERIODS, period) ? Date.now() / 1000 - PERIODS[period][1] : 0;
  return { since: Math.max(recent, from ? midnight(from, 0) : 0), until: to && midnight(to, 1) };
}

function midnight(day, daysLater) {
  const date = new Date(`${day}T00:00`);
  if (Number.isNaN(date.getTime())) throw new Error(`${day} is not a date like 2030-12-31.`);
  return date.setDate(date.getDate() + daysLater) / 1000;
}
