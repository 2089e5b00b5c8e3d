// One run: its facts, its waterfall, and its requests for approval.
import { badge, duration, facts, h, link, moment, pager, plural } from "./dom.js";
import { requestList } from "./requests.js";
import { waterfallOf } from "./waterfall.js";

export function runView({ id }) {
  const [heading, pages, chart, list] = [h("div"), h("div"), waterfallOf(id), requestList()];
  let headed;

  function update({ run, taint, requests, by, waterfall }) {
    const { page, pages: last } = waterfall;
    const known = [
      run.id,
      moment(run.created),
      `${duration(waterfall.seconds)} of work`,
      plural(run.calls, "call"),
      plural(run.usage.input + run.usage.output, "token"),
      taint && `tainted by ${taint}`,
      run.pending ? `${run.pending} to decide` : run.reason,
      last > 1 && `page ${page} of ${last}`,
    ];
    chart.update(waterfall);
    list.update(requests, by);

    // Left alone while they are the same, so that text stays selected and links keep the focus.
    const latest = JSON.stringify([run.status, known]);
    if (latest === headed) return;
    headed = latest;
    heading.replaceChildren(h("h1", null, badge(run.status), run.prompt || run.id), facts(...known));
    const to = (other) => other !== page && other >= 1 && other <= last && link("run", { id, page: other });
    pages.replaceChildren(pager({ First: to(1), Earlier: to(page - 1), Later: to(page + 1), Last: to(last) }));
  }

  return { element: h("section", null, heading, pages, chart.element, list.element), update };
}
