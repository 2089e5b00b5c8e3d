// One run: its waterfall, and its requests for approval.
import { get } from "./api.js";
import { badge, count, duration, h, moment, percent } from "./dom.js";
import { requestList } from "./inbox.js";

export function runView({ id }) {
  const [heading, waterfall] = [h("div.heading"), h("div.card.waterfall")];
  const requests = requestList();
  const opened = new Map();

  async function toggle(row, line) {
    opened.get(row.id)?.remove();
    if (opened.delete(row.id)) return;
    const panel = h("dl.detail");
    opened.set(row.id, panel);
    line.after(panel);
    const { parts } = await get("detail", { id, row: row.id });
    panel.append(...parts.flatMap(([title, text]) => [h("dt", null, title), h("dd", null, text)]));
  }

  function update({ run, taint, pending, rows, pauses, seconds }) {
    const facts = [
      moment(run.created),
      `${duration(seconds)} of work`,
      `${count(run.calls)} calls`,
      `${count(run.usage.input + run.usage.output)} tokens`,
      ...pauses.slice(0, 3).map((pause) => `paused ${duration(pause.seconds)}`),
      taint && `tainted by ${taint}`,
      run.reason,
    ];
    heading.replaceChildren(
      h("h1", null, badge(run.status), run.prompt || run.id),
      h("p.facts", null, [run.id, ...facts].filter(Boolean).map((fact) => h("span", null, fact))),
    );
    const lines = rows.flatMap((row) => [line(row, pauses, toggle), opened.get(row.id) ?? ""]);
    waterfall.replaceChildren(h("div", null, lines));
    requests.update(pending);
  }

  return { element: h("section", null, heading, waterfall, requests.element), update };
}

function line(row, pauses, toggle) {
  const bar = ({ kind, from, to }) =>
    h(`i.${kind}`, { style: { left: percent(from), width: percent(to - from) } });
  const isPlain = !row.outcome || row.outcome === "ok";
  const element = h(
    `button.row.${row.kind}`,
    { onclick: () => toggle(row, element) },
    h(
      "span.what",
      { style: { paddingLeft: `${1.1 * row.depth}rem` } },
      h("b", null, row.name),
      !isPlain && badge(row.outcome),
      row.taint && badge("untrusted"),
      h("span.label", null, row.label),
    ),
    h("span.track", null, [...pauses.slice(0, 20), ...row.bars].map(bar)),
    h("span.time", null, duration(row.seconds)),
  );
  return element;
}
