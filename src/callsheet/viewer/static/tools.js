// How each tool fares over a period, and why it fails.
import { get } from "./api.js";
import { h, render } from "./dom.js";
import { filterForm, timesOf } from "./filters.js";
import { count, damageOf, duration, empty, facts, link, percent, plural, table } from "./parts.js";

const HEADINGS = [
  "Tool",
  "Calls and failure rate",
  "Latency, median and p99",
  "Median size",
  "Why it fails",
];
const INVENTED = "(unknown tool)";

const chart = (bars, text) =>
  h("div.chart", null, h("span.track", null, bars), h("span", null, text));
const bar = (kind, share) => h(`i.${kind}`, { style: { width: percent(share || 0) } });
const rate = (share) =>
  share.toLocaleString("en", { style: "percent", maximumSignificantDigits: 2 });

export function toolsView(period) {
  const list = h("div.tools", null, empty("Reading runs…"));

  function update({ runs, has_more, tools, unreadable }) {
    const most = Math.max(...tools.map((each) => each.calls));
    const slowest = Math.max(...tools.map((each) => each.latency.p99 ?? 0));
    const rows = tools.map((each) => [each.tool, cells(each, most, slowest, period)]);
    render(
      list,
      facts(
        has_more
          ? `Over the newest ${count(runs)} runs of the period. It has more.`
          : `Over ${plural(runs, "run")}`,
      ),
      damageOf(unreadable, "cannot be read, so it is not counted"),
      rows.length ? table(HEADINGS, rows) : empty("No calls in this period."),
    );
  }

  const element = h("section", null, filterForm("tools", period, []), list);
  return { element, load: async () => get("tools", timesOf(period)), update };
}

function cells(row, most, slowest, period) {
  const { tool, calls, errors, unknown, error_rate, latency, result_chars, failures } = row;
  const search = (text, outcome) =>
    tool === INVENTED ? text : h("a", { href: link("runs", { ...period, tool, outcome }) }, text);
  return [
    h("code", null, search(tool)),
    chart(
      [bar("green", calls / most), errors > 0 && bar("red", errors / most)],
      errors ? `${count(calls)} · ${rate(error_rate)} failed` : count(calls),
    ),
    latency.p50 != null &&
      chart(
        [bar("tail", latency.p99 / slowest), bar("model", latency.p50 / slowest)],
        `${duration(latency.p50)} · ${duration(latency.p99)}`,
      ),
    result_chars.p50 != null && `${count(result_chars.p50)} chars`,
    Object.keys(failures).length > 0 && [
      reasons(row),
      tool !== INVENTED &&
        facts(
          errors > unknown && search("Runs with errors", "error"),
          unknown > 0 && search("Runs with unknown outcomes", "unknown"),
        ),
    ],
  ];
}

function reasons({ failures, messages, mistakes }) {
  const times = ([what, number]) => `${count(number)} × ${what}`;
  const example = (id, n) => [
    " ",
    h("a", { href: link("run", { id }), title: id }, `example ${n + 1}`),
  ];
  return h(
    "ul.faults",
    null,
    h("li.kinds", null, Object.entries(failures).map(times).join(", ").replaceAll("_", " ")),
    messages.map(({ text, count, runs }) => h("li", null, times([text, count]), runs.map(example))),
    Object.entries(mistakes).map((each) => h("li.mistake", null, times(each))),
  );
}
