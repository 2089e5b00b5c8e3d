// The list of runs.
import { badge, count, h, link, moment, pager, table } from "./dom.js";

const STATUSES = ["", "running", "waiting", "stopped", "done"];
const HEADINGS = ["Status", "Prompt", "Run", "Calls", "Tokens", "Began"];

export function runsView({ status = "", before }) {
  const filters = STATUSES.map((each) => {
    const properties = { href: link("runs", { status: each }), ariaCurrent: each === status || null };
    return h("a", properties, each || "all");
  });
  const list = h("div.runs");

  function update({ runs, older }) {
    list.replaceChildren(
      runs.length ? table(HEADINGS, runs.map(cells)) : h("p.empty", null, "No runs."),
      pager({
        Newest: before && link("runs", { status }),
        Older: older && link("runs", { status, before: older }),
      }),
    );
  }

  return { element: h("section", null, h("div.filters", null, filters), list), update };
}

const cells = (run) => [
  badge(run.status),
  h("a", { href: link("run", { id: run.id }) }, run.prompt || run.id),
  h("span.id", { title: run.id }, run.id),
  count(run.calls),
  count(run.usage.input + run.usage.output),
  moment(run.created),
];
