// Requests for approval.
import { post } from "./api.js";
import { h, link, moment } from "./dom.js";

export function inboxView() {
  const [requests, note] = [requestList(), h("p.empty")];

  function update(data) {
    requests.update(data.requests);
    const usual = data.more ? "More will appear as these are decided." : "";
    note.textContent = data.requests.length ? usual : "Nothing waits for approval.";
  }

  return { element: h("section", null, requests.element, note), update };
}

// A card stays where it is, so a refresh neither loses an edit nor moves a button under the pointer.
export function requestList() {
  const element = h("div");
  const cards = new Map();

  function update(requests) {
    const open = new Map(requests.map((each) => [JSON.stringify([each.run, each.call, each.hold]), each]));
    for (const [key, request] of open) {
      if (!cards.has(key)) cards.set(key, element.appendChild(card(request)));
    }
    for (const [key, each] of cards) each.disabled ||= !open.has(key);
  }

  return { element, update };
}

function card({ run, prompt, call, hold, tool, reason, since, arguments: shown }) {
  const rows = shown.split("\n").reduce((sum, line) => sum + Math.ceil(line.length / 100), 0);
  const editor = h("textarea", { value: shown, rows, spellcheck: false, ariaLabel: "Arguments" });
  const why = h("input", { placeholder: "Reason, for the model", ariaLabel: "Reason" });
  const status = h("span.status", { role: "status" });

  async function decide(approve) {
    const edited = editor.value === shown ? null : editor.value;
    try {
      await post("decision", { run, call, hold, approve, arguments: edited, reason: why.value });
      element.disabled = true;
      status.textContent = `${approve ? "Approved" : "Denied"}. It takes effect when the run resumes.`;
    } catch (error) {
      status.textContent = error.message;
    }
  }

  const approve = h("button.approve", { onclick: () => decide(true) }, "Approve");
  const deny = h("button", { onclick: () => decide(false) }, "Deny");
  editor.oninput = () => (approve.textContent = editor.value === shown ? "Approve" : "Approve edit");
  const origin = h("a", { href: link("run", { id: run }) }, prompt || run);
  const element = h(
    "fieldset.card.request",
    null,
    h("h2", null, h("code", null, tool), ` waits because ${reason}`),
    h("p.facts", null, h("span", null, moment(since)), h("span", null, origin)),
    editor,
    h("div.actions", null, approve, deny, why, status),
  );
  return element;
}
