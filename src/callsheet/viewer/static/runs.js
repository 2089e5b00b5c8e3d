// The list of runs, and the search over them.
import { get } from "./api.js";
import { badge } from "./badges.js";
import { h, render } from "./dom.js";
import { filterForm, timesOf } from "./filters.js";
import { count, empty, labelLinks, link, moment, pager, table } from "./parts.js";

const HEADINGS = ["Status", "Prompt", "Run", "Calls", "Tokens", "Began"];
const choices = (...words) => ({ choices: Object.fromEntries(words.map((word) => [word, word])) });
const FIELDS = [
  ["Text", "text", { type: "search", placeholder: "In a prompt or an argument, or a run's id" }],
  ["Label", "label", { placeholder: "tenant=acme" }],
  ["Tool", "tool", { placeholder: "Its full name" }],
  ["Outcome", "outcome", choices("ok", "error", "unknown", "denied", "skipped")],
  ["Status", "status", choices("running", "waiting", "done", "stopped", "crashed")],
];

export function runsView(query) {
  const { before, ...search } = query;
  const list = h("div.runs");

  function update({ runs, older }) {
    const none = Object.keys(query).length ? "No run matches." : "No runs yet.";
    render(
      list,
      runs.length
        ? table(
            HEADINGS,
            runs.map((run) => [run.id, cells(run)]),
          )
        : empty(none),
      pager({
        Newest: before && link("runs", search),
        Older: older && link("runs", { ...search, before: older }),
      }),
    );
  }

  const element = h("section", null, filterForm("runs", query, FIELDS), list);
  return { element, load: async () => get("runs", { ...query, ...timesOf(query) }), update };
}

// A run's status, and a mark for each way in which its calls went wrong.
export const marksOf = ({ status, outcomes }) =>
  [status.badge, ...outcomes.filter((outcome) => outcome !== "ok")].map(badge);

const cells = (run) => [
  h("span.badges", null, marksOf(run)),
  [
    h("a.title", { href: link("run", { id: run.id }) }, run.prompt || run.id),
    h("span.labels", null, labelLinks(run.labels)),
  ],
  h("span.id", { title: run.id }, run.id),
  count(run.calls),
  count(run.usage.input + run.usage.output),
  moment(run.created),
];
