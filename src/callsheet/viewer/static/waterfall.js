// A run's steps as bars on a time axis.
import { toneOf } from "./badges.js";
import { h, render } from "./dom.js";
import { duration, percent } from "./parts.js";
import { openable, stepList, summaryOf } from "./steps.js";

const LEGEND = {
  model: "Model",
  green: "Call",
  red: "Failed or unknown",
  wait: "Waiting",
  pause: "Paused",
};
const LABEL_WIDTH = 0.06; // of the axis

const extent = ({ from, to }) => ({ style: { left: percent(from), width: percent(to - from) } });
const reading = ({ seconds }) => `${Number(seconds.toFixed(4))} s`;
const at = (share) => ({ style: { left: percent(share) } });

const rowOf = (row) => [
  summaryOf(row),
  h(
    "span.track",
    null,
    row.bars.map((bar) => h(`i.${toneOf(bar.kind)}`, extent(bar))),
  ),
  h("span.time", null, duration(row.seconds)),
];

export function waterfallOf(run) {
  const [scale, backdrop] = [h("div.scale"), h("div.backdrop")];
  const legend = Object.entries(LEGEND).map(([kind, text]) =>
    h("span", null, h(`i.${kind}`), text),
  );
  const list = stepList((row) => openable(run, row, rowOf));

  function update({ rows, pauses, ticks }) {
    const wide = pauses.filter(({ from, to }) => to - from > LABEL_WIDTH);
    const isClear = (tick) =>
      wide.every(({ from, to }) => tick.at < from - LABEL_WIDTH || tick.at > to);
    render(
      scale,
      ticks.filter(isClear).map((tick) => h("span", at(tick.at), reading(tick))),
      wide.map((pause) => h("span.folded", extent(pause), `+${duration(pause.seconds)}`)),
    );
    render(
      backdrop,
      ticks.map((tick) => h("i.tick", at(tick.at))),
      pauses.map((pause) => h("i.pause", extent(pause))),
    );
    list.update(rows);
  }

  const head = h("div.axis", null, h("div.legend", null, legend), scale);
  const chart = h("div.waterfall", null, backdrop, head, list.element);
  return { element: h("div.card", { key: "steps" }, chart), update };
}
