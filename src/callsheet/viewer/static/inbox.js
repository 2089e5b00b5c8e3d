// The inbox: all that needs a person.
import { get } from "./api.js";
import { cardList } from "./cards.js";
import { h, render } from "./dom.js";
import { count, damageOf, empty, link, pager, tabs } from "./parts.js";

const NEEDS = {
  "": "All",
  approval: "Approvals",
  result: "Awaited results",
  unknown: "Unknown outcomes",
  crash: "Crashed runs",
};

export function inboxView({ need = "", until, run, skip }) {
  const [element, list] = [h("section"), cardList()];
  const isFirstPage = !(until || run);

  function update(data) {
    const { unreadable = {} } = data;
    list.update(data);
    render(
      element,
      tabs(NEEDS, need, (other) => link("inbox", { need: other })),
      list.element,
      damageOf(unreadable, "needs you, but cannot be read"),
      list.isEmpty() &&
        !Object.keys(unreadable).length &&
        empty(isFirstPage && !need ? "Nothing needs you." : "Nothing here needs you."),
      moreLinks(data.more, need),
      pager({
        Newest: !isFirstPage && link("inbox", { need }),
        Older: data.older && link("inbox", { need, until: data.older }),
      }),
    );
  }

  return { element, load: () => get("inbox", { need, until, run, skip }), update };
}

// For each run that has more cards than are shown, a link to its next ones.
export function moreLinks(more, need) {
  const entry = ({ run, skip, count: left }) => [
    `${count(left)} more in run ${run}`,
    link("inbox", { need, run, skip }),
  ];
  return pager(Object.fromEntries(more.map(entry)));
}
