// What both pages need. Whatever a person or a model wrote is only ever put in a text node.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export class Refusal extends Error {}

export const clientFor = (user) => async (path, body) => {
  const headers = { "x-demo-user": user, "content-type": "application/json" };
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`chat/${path}`, { headers, ...post });
  if (!response.ok) throw new Refusal((await response.json()).error);
  return response;
};

// Call `refresh` now and every second, and say so while the server is away.
export async function poll(refresh) {
  for (;;) {
    const failure = await refresh().then(() => null, (error) => error);
    $("#notice").textContent = failure ? "Reconnecting…" : "";
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

const TOOLS = { get_order: "Look up order", refund_order: "Refund order" };
const STATES = {
  "approval-requested": ["wait", "Waiting for a manager"],
  "approval-responded": ["good", "Approved"],
  "output-available": ["good", "Done"],
  "output-denied": ["bad", "Declined"],
  "output-error": ["bad", "Not done"],
};

export const titleOf = (tool, input) => `${TOOLS[tool] ?? tool} ${input?.order_id ?? ""}`;

export function messageView({ role, parts }) {
  return element("div", { className: `message ${role}` }, ...parts.map(partView));
}

function partView(part) {
  if (part.type === "text") return part.text.trim() && element("p", {}, part.text.trim());
  if (!part.toolCallId) return null;
  const [tone, label] = STATES[part.state] ?? ["", "Working…"];
  const { output } = part;
  const detail = output?.item ? `${output.item}, $${output.dollars}, ${output.status}` : output;
  return element(
    "div",
    { className: "call" },
    element("strong", {}, titleOf(part.type.slice("tool-".length), part.input)),
    element("span", { className: `badge ${tone}` }, label),
    detail && element("small", {}, detail),
  );
}
