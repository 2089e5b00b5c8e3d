// Rows of bars on a time axis. A click on a row opens its details.
import { get } from "./api.js";
import { badge, duration, h, percent } from "./dom.js";

const LEGEND = { model: "Model", ok: "Call", error: "Failed", wait: "Awaits approval", pause: "Paused" };
const LABEL_WIDTH = 0.06; // of the axis

const extent = ({ from, to }) => ({ style: { left: percent(from), width: percent(to - from) } });
const reading = ({ seconds }) => `${Number(seconds.toFixed(4))} s`;
const at = (share) => ({ style: { left: percent(share) } });

export function waterfallOf(run) {
  const [scale, backdrop, body] = [h("div.scale"), h("div.backdrop"), h("div.rows")];
  const legend = Object.entries(LEGEND).map(([kind, text]) => h("span", null, h(`i.${kind}`), text));
  const lines = new Map();

  function update({ rows, pauses, ticks }) {
    const wide = pauses.filter(({ from, to }) => to - from > LABEL_WIDTH);
    const isClear = (tick) => wide.every(({ from, to }) => tick.at < from - LABEL_WIDTH || tick.at > to);
    scale.replaceChildren(
      ...ticks.filter(isClear).map((tick) => h("span", at(tick.at), reading(tick))),
      ...wide.map((pause) => h("span.folded", extent(pause), `+${duration(pause.seconds)}`)),
    );
    backdrop.replaceChildren(
      ...ticks.map((tick) => h("i.tick", at(tick.at))),
      ...pauses.map((pause) => h("i.pause", extent(pause))),
    );
    // Lines are kept and not rebuilt, so that an open one keeps its scroll and its selection.
    let next = body.firstChild;
    for (const row of rows) {
      if (!lines.has(row.id)) lines.set(row.id, lineOf(run, row));
      const line = lines.get(row.id);
      line.update(row);
      if (line.element === next) next = next.nextSibling;
      else body.insertBefore(line.element, next);
    }
    while (next?.nextSibling) next.nextSibling.remove();
    next?.remove();
  }

  const head = h("div.axis", null, h("div.legend", null, legend), scale);
  return { element: h("div.card", null, h("div.waterfall", null, backdrop, head, body)), update };
}

function lineOf(run, { id, kind, depth }) {
  const button = h("button.row", { onclick: toggle, ariaExpanded: false, disabled: kind === "now" });
  const panel = h("dl.detail", { hidden: true });
  let standing;

  function toggle() {
    panel.hidden = !panel.hidden;
    button.ariaExpanded = !panel.hidden;
    if (!panel.hidden) fill();
  }

  async function fill() {
    const { parts } = await get("detail", { id: run, row: id }).catch((error) => ({
      parts: [["Not available", error.message]],
    }));
    panel.replaceChildren(...parts.flatMap(([title, text]) => [h("dt", null, title), h("dd", null, text)]));
  }

  function update({ name, label, badges, bars, seconds }) {
    const what = [h("b", null, name), ...badges.map(badge), h("span.label", null, label)];
    button.replaceChildren(
      h("span.what", { style: { paddingLeft: `${depth}rem` } }, what),
      h("span.track", null, bars.map((bar) => h(`i.${bar.kind}`, extent(bar)))),
      h("span.time", null, duration(seconds)),
    );
    const latest = JSON.stringify([badges, seconds]);
    if (latest !== standing && !panel.hidden) fill();
    standing = latest;
  }

  return { element: h(`div.line.${kind}${depth ? "" : ".outer"}`, null, button, panel), update };
}
