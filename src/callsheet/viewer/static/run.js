// One run: its facts, what it needs of a person, and its steps.
import { get } from "./api.js";
import { cardList } from "./cards.js";
import { conversationOf } from "./conversation.js";
import { h, render } from "./dom.js";
import { stopButton } from "./forms.js";
import { moreLinks } from "./inbox.js";
import {
  duration,
  facts,
  labelLinks,
  link,
  moment,
  noteOf,
  pager,
  plural,
  tabs,
  taintOf,
} from "./parts.js";
import { marksOf } from "./runs.js";
import { waterfallOf } from "./waterfall.js";

const VIEWS = { "": "Waterfall", conversation: "Conversation" };
const STOPPABLE = ["running", "waiting", "ready", "queued"]; // a crashed run has a card for that

export function runView({ id, view = "", page: asked }) {
  const [element, top, list, stop] = [
    h("section"),
    h("div.top", { key: "top" }),
    cardList(),
    stopButton(id),
  ];
  const steps = (view === "conversation" ? conversationOf : waterfallOf)(id);

  function update(data) {
    const { run, taint, is_stopping, page, pages } = data;
    const to = (other) =>
      other !== page && other >= 1 && other <= pages && link("run", { id, view, page: other });
    const turning = () =>
      pager({ First: to(1), Earlier: to(page - 1), Later: to(page + 1), Last: to(pages) });
    const known = facts(
      run.id,
      moment(run.created),
      data.steps.seconds != null && `${duration(data.steps.seconds)} of work`,
      plural(run.calls, "call"),
      plural(run.usage.input + run.usage.output, "token"),
      labelLinks(run.labels),
      taintOf(taint),
      is_stopping ? "Stopping: writes under way finish first." : noteOf(run.status),
      pages > 1 && `Page ${page} of ${pages}`,
    );
    const canStop = data.has_model && STOPPABLE.includes(run.status.badge) && !is_stopping;
    const title = h("h1", null, h("span.badges", null, marksOf(run)), run.prompt || run.id);
    render(top, h("div", null, title, known), canStop && stop);
    list.update(data);
    steps.update(data.steps);
    const views = tabs(VIEWS, view, (other) => link("run", { id, view: other, page: asked }));
    render(
      element,
      top,
      list.element,
      moreLinks(data.more),
      h("div.top", null, views, turning()),
      steps.element,
      turning(),
    );
  }

  return { element, load: () => get("run", { id, view, page: asked }), update };
}
