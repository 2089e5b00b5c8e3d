import { badge, count, h, link, moment, table } from "./dom.js";

const STATUSES = ["", "running", "waiting", "stopped", "done"];

export function runsView({ status = "" }) {
  const filter = (each) =>
    h("a", { href: link("runs", { status: each }), ariaCurrent: each === status || null }, each || "all");
  const list = h("div.runs");

  function update({ runs, more }) {
    const rows = runs.map((run) => [
      badge(run.status),
      h("a", { href: link("run", { id: run.id }) }, run.prompt || run.id),
      count(run.calls),
      count(run.usage.input + run.usage.output),
      moment(run.created),
    ]);
    const older = more && h("a.more", { href: link("runs", { status, before: runs.at(-1).id }) }, "Older");
    const headings = ["Status", "Prompt", "Calls", "Tokens", "Began"];
    list.replaceChildren(runs.length ? table(headings, rows) : h("p.empty", null, "No runs."), older || "");
  }

  return { element: h("section", null, h("div.filters", null, STATUSES.map(filter)), list), update };
}
