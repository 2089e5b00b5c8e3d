// A run's steps as a conversation: messages in full, and the calls between them.
import { get } from "./api.js";
import { badge } from "./badges.js";
import { h, render } from "./dom.js";
import { moment } from "./parts.js";
import { openable, pictures, stepList, summaryOf } from "./steps.js";

const SPOKEN = ["prompt", "task", "turn"];

export function conversationOf(run) {
  const before = h("div");
  const list = stepList((row) =>
    SPOKEN.includes(row.kind) ? messageOf(run, row) : openable(run, row, summaryOf),
  );

  function update({ earlier, rows }) {
    const given = ({ name, text }) =>
      h(
        `div.said.${name === "User" ? "prompt" : "turn"}`,
        null,
        h("small", null, `${name}, before this run`),
        h("p", null, text),
      );
    render(before, earlier.map(given));
    list.update(rows.filter((row) => row.kind !== "turn" || row.text || row.badges.length));
  }

  return { element: h("div.card.conversation", { key: "steps" }, before, list.element), update };
}

// A message never changes once it is recorded.
function messageOf(run, { id, kind, depth, name, at, text, files, badges }) {
  const element = h(
    `div.said.${kind}`,
    { key: id, style: depth ? { marginLeft: `${depth + 1}rem` } : {} },
    h("small", null, `${name} · ${moment(at)} `, badges.map(badge)),
    h("p", null, text),
    files.length > 0 && h("small", null, `Attached: ${files.join(", ")}`),
  );
  const show = ({ images }) => element.append(...pictures(images));
  // If they cannot be fetched, the line above still names them.
  if (files.length) get("detail", { id: run, step: id }).then(show, () => {});
  return { element, update() {} };
}
