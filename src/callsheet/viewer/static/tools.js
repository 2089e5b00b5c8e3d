// Charts by tool.
import { count, duration, h, percent, table } from "./dom.js";

const chart = (bars, text) => h("div.chart", null, h("span.track", null, bars), h("span", null, text));
const bar = (kind, share) => h(`i.${kind}`, { style: { width: percent(share || 0) } });

export function toolsView() {
  const element = h("section.tools");

  function update({ runs, tools }) {
    const most = Math.max(...tools.map((each) => each.calls));
    const slowest = Math.max(...tools.map((each) => each.latency.p99 ?? 0));
    const rows = tools.map(({ tool, calls, errors, error_rate, latency, result_chars, mistakes }) => [
      h("code", null, tool),
      chart(
        [bar("ok", calls / most), errors > 0 && bar("error", errors / most)],
        `${count(calls)}, ${Math.round(100 * error_rate)}% errors`,
      ),
      latency.p50 != null &&
        chart(
          [bar("tail", latency.p99 / slowest), bar("model", latency.p50 / slowest)],
          `${duration(latency.p50)}, ${duration(latency.p99)}`,
        ),
      result_chars.p50 != null && count(result_chars.p50),
      Object.keys(mistakes)[0],
    ]);
    const headings = ["Tool", "Calls", "Latency p50, p99", "Characters p50", "Commonest mistake"];
    element.replaceChildren(
      h("p.facts", null, `Over the newest ${count(runs)} runs`),
      tools.length ? table(headings, rows) : h("p.empty", null, "No calls yet."),
    );
  }

  return { element, update };
}
