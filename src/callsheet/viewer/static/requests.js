// Requests for approval, each a card on which to decide.
import { post } from "./api.js";
import { facts, h, link, moment } from "./dom.js";

// A card stays once it is shown, so a refresh neither loses an edit nor puts another in its place.
export function requestList() {
  const element = h("div");
  const cards = new Map();

  function update(requests, by) {
    for (const request of requests) {
      if (!cards.has(request.key)) cards.set(request.key, element.appendChild(card(request, by)));
    }
    const listed = new Set(requests.map((request) => request.key));
    for (const [key, each] of cards) each.disabled = each.matches(".decided") || !listed.has(key);
  }

  return { element, update };
}

function card({ key, run, prompt, call, tool, reason, since, expires, arguments: shown }, by) {
  const rows = shown.split("\n").reduce((sum, line) => sum + Math.ceil(line.length / 100), 0);
  const editor = h("textarea", { value: shown, rows, spellcheck: false, ariaLabel: "Arguments" });
  const why = h("input", { placeholder: "Why not? The model is told.", ariaLabel: "Reason" });
  const status = h("span.status", { role: "status" }, by && `You decide as ${by}`);
  const approve = h("button.approve", { onclick: () => decide(true) }, "Approve");
  const deny = h("button.deny", { onclick: () => decide(false) }, "Deny");
  editor.oninput = () => (approve.textContent = editor.value === shown ? "Approve" : "Approve edit");

  async function decide(approve) {
    const edited = editor.value === shown ? null : editor.value;
    const verdict = { run, call, request: key, approve, arguments: edited, reason: why.value };
    try {
      await post("decision", verdict);
      element.disabled = true;
      element.classList.add("decided");
      status.className = "status";
      status.textContent = `${approve ? "Approved" : "Denied"}. It takes effect when the run resumes.`;
    } catch (error) {
      status.className = "status error";
      status.textContent = error.message;
    }
  }

  const element = h(
    "fieldset.card.request",
    null,
    h("h2", null, h("code", null, tool), ` waits because ${reason}`),
    facts(
      `Asked ${moment(since)}`,
      expires && `Expires ${moment(expires)}`,
      h("a", { href: link("run", { id: run }) }, prompt || run),
    ),
    editor,
    h("div.actions", null, approve, deny, why, status),
  );
  return element;
}
