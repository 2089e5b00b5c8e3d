// The manager's page: each call that waits for approval, with the conversation that led to it.
import { $, Refusal, clientFor, element, messageView, poll, titleOf } from "./shared.js";

const ask = clientFor("manager");
let drawn;

async function requestView({ id, conversation, tool, arguments: input }) {
  const { messages } = await (await ask(`${conversation.id}/messages?limit=10`)).json();
  const problem = element("span", { className: "error", role: "alert" });
  const decide = (approved) => async () => {
    try {
      await ask(`${conversation.id}/decisions`, { id, approved });
      await refresh();
    } catch (error) {
      problem.textContent = error instanceof Refusal ? error.message : "That was not sent.";
    }
  };
  const began = new Date(conversation.created * 1000);
  const when = began.toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  return element(
    "article",
    {},
    element("h2", {}, titleOf(tool, input)),
    element("p", { className: "about" }, `Customer ${conversation.labels.customer} · ${when}`),
    element("div", { className: "excerpt" }, ...messages.map(messageView)),
    element(
      "footer",
      {},
      problem,
      element("button", { className: "quiet", onclick: decide(false) }, "Decline"),
      element("button", { onclick: decide(true) }, "Approve"),
    ),
  );
}

async function refresh() {
  const { approvals } = await (await ask("approvals")).json();
  const state = JSON.stringify(approvals);
  if (state === drawn) return;
  $("#requests").replaceChildren(...(await Promise.all(approvals.map(requestView))));
  for (const excerpt of document.querySelectorAll(".excerpt")) {
    excerpt.scrollTop = excerpt.scrollHeight; // the customer's last words may be "never mind"
  }
  $("#empty").hidden = approvals.length > 0;
  drawn = state;
}

poll(refresh);
