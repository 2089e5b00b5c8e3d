// Charts by tool.
import { count, duration, facts, h, percent, table } from "./dom.js";

const HEADINGS = ["Tool", "Calls and errors", "Latency, median and p99", "Median size", "Failures and mistakes"];

const chart = (bars, text) => h("div.chart", null, h("span.track", null, bars), h("span", null, text));
const bar = (kind, share) => h(`i.${kind}`, { style: { width: percent(share || 0) } });

export function toolsView() {
  const element = h("section.tools", null, h("p.empty", null, "Reading runs…"));

  function update({ runs, tools }) {
    const most = Math.max(...tools.map((each) => each.calls));
    const slowest = Math.max(...tools.map((each) => each.latency.p99 ?? 0));
    const rows = tools.map((each) => cells(each, most, slowest));
    element.replaceChildren(
      facts(`Over the newest runs, up to ${count(runs)}`),
      rows.length ? table(HEADINGS, rows) : h("p.empty", null, "No calls yet."),
    );
  }

  return { element, update };
}

function cells({ tool, calls, errors, latency, result_chars, failures, mistakes }, most, slowest) {
  const kinds = Object.entries(failures).map(([kind, times]) => [kind.replaceAll("_", " "), times]);
  const line = (selector) => ([what, times]) => h(selector, null, `${count(times)} × ${what}`);
  return [
    h("code", null, tool),
    chart(
      [bar("ok", calls / most), errors > 0 && bar("error", errors / most)],
      errors ? `${count(calls)} · ${count(errors)} failed` : count(calls),
    ),
    latency.p50 != null &&
      chart(
        [bar("tail", latency.p99 / slowest), bar("model", latency.p50 / slowest)],
        `${duration(latency.p50)} · ${duration(latency.p99)}`,
      ),
    result_chars.p50 != null && `${count(result_chars.p50)} chars`,
    kinds.length > 0 &&
      h("ul.faults", null, kinds.map(line("li")), Object.entries(mistakes).map(line("li.mistake"))),
  ];
}
