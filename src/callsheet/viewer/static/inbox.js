// The approval inbox.
import { h, link, pager } from "./dom.js";
import { requestList } from "./requests.js";

export function inboxView({ before }) {
  const [list, footer] = [requestList(), h("div")];

  function update({ requests, by, older }) {
    list.update(requests, by);
    const note = older || before ? "Nothing waits among these runs." : "Nothing waits for approval.";
    footer.replaceChildren(
      requests.length ? "" : h("p.empty", null, note),
      pager({ Newest: before && link("inbox"), Older: older && link("inbox", { before: older }) }),
    );
  }

  return { element: h("section", null, list.element, footer), update };
}
