// The clients of the MCP guard, and the taint that each has picked up.
import { get } from "./api.js";
import { badge } from "./badges.js";
import { h, render } from "./dom.js";
import {
  confirmed,
  count,
  damageOf,
  empty,
  facts,
  link,
  moment,
  pager,
  plural,
  taintOf,
} from "./parts.js";

const CLEARING =
  "Its calls will no longer wait because of what it has read. " +
  "Confirm only if the client has begun a new conversation since.";

export function clientsView({ before }) {
  const [element, cards] = [h("section"), new Map()];

  function update({ clients, unreadable, older }) {
    for (const client of clients) {
      if (!cards.has(client.id)) cards.set(client.id, cardOf(client.id));
      cards.get(client.id).update(client);
    }
    render(
      element,
      clients.map(({ id }) => cards.get(id).element),
      damageOf(unreadable, "is a client's, but cannot be read"),
      !clients.length &&
        !Object.keys(unreadable).length &&
        empty("No client of the MCP guard has made a call."),
      pager({
        Newest: before && link("clients"),
        Older: older && link("clients", { before: older }),
      }),
    );
  }

  return { element, load: () => get("clients", { before }), update };
}

function cardOf(id) {
  const element = h("article.card.client", { key: id });
  const clear = confirmed("Clear its taint", CLEARING, "clear_taint", { id });

  function update({ name, taint, calls, pending, updated }) {
    const kinds = Object.keys(taint).filter((kind) => taint[kind]);
    render(
      element,
      h("h2", null, (kinds.length ? kinds : ["clean"]).map(badge), h("b", null, name)),
      facts(
        h("a", { href: link("run", { id }) }, plural(calls, "call")),
        pending > 0 && h("a", { href: link("inbox", { run: id }) }, `${count(pending)} waiting`),
        `Last active ${moment(updated)}`,
        taintOf(taint),
      ),
      kinds.length > 0 && clear,
    );
  }

  return { element, update };
}
