// The customer's page. It reads the AI SDK's stream by hand so that it needs no build step.
import { $, Refusal, clientFor, element, messageView, poll } from "./shared.js";

const ask = clientFor("ada");
const input = $("input");
let chat, drawn, listed;

function open(id) {
  // `version` counts changes, so that a history fetched before one of them is not shown after it.
  chat = { id, messages: [], streams: 0, version: 0, error: null, updated: null };
  history.replaceState(null, "", `#${id}`);
  draw();
}

function draw() {
  const { messages, streams, error } = chat;
  const state = JSON.stringify([messages, streams, error]);
  if (state === drawn) return;
  drawn = state;
  const scroller = $("#scroller");
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  $("#messages").replaceChildren(
    ...messages.map(messageView),
    streams ? element("div", { className: "typing", ariaLabel: "Answering" }) : "",
    error ? element("p", { className: "error", role: "alert" }, error) : "",
  );
  $("#welcome").hidden = messages.length > 0;
  $("#stop").hidden = !streams;
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    yield* events.filter((each) => each.startsWith("data: {")).map((each) => JSON.parse(each.slice(6)));
  }
}

// Bring an answer's parts up to date with one chunk of its stream.
function apply(parts, { type, delta, toolCallId, toolName, input, output }) {
  if (type === "start-step") parts.push({ type: "step-start" });
  if (type === "reset-step") parts.length = parts.findLastIndex((p) => p.type === "step-start") + 1;
  if (type === "text-start") parts.push({ type: "text", text: "" });
  if (type === "text-delta") parts.findLast((part) => part.type === "text").text += delta;
  if (!toolCallId) return;
  let call = parts.find((part) => part.toolCallId === toolCallId);
  if (!call) parts.push((call = { type: `tool-${toolName}`, toolCallId }));
  call.state = type === "tool-approval-request" ? "approval-requested" : type.slice("tool-".length);
  call.input ??= input;
  call.output ??= output;
}

async function follow(shown, request) {
  shown.streams++;
  shown.version++;
  draw();
  try {
    const parts = [];
    for await (const chunk of chunksOf(await request)) {
      if (chunk.type === "start") {
        const index = shown.messages.findIndex((message) => message.id === chunk.messageId);
        const answer = { id: chunk.messageId, role: "assistant", parts };
        shown.messages[index < 0 ? shown.messages.length : index] = answer;
      }
      if (chunk.type === "error") shown.error = chunk.errorText;
      apply(parts, chunk);
      draw();
    }
  } finally {
    shown.streams--;
    shown.updated = null;
    draw();
  }
}

async function send(text) {
  const shown = chat;
  const message = { id: crypto.randomUUID(), role: "user", parts: [{ type: "text", text }] };
  shown.messages.push(message);
  shown.error = null;
  const request = ask("", { id: shown.id, messages: [message] });
  request.catch((error) => {
    shown.error = error instanceof Refusal ? error.message : "That was not sent. Try again.";
    shown.messages = shown.messages.filter((each) => each !== message);
    input.value ||= text;
  });
  // If the stream breaks the run goes on, and `refresh` finds it again.
  await follow(shown, request).catch(() => {});
}

async function refresh() {
  const shown = chat;
  const { version } = shown;
  const { conversations } = await (await ask("")).json();
  drawList(conversations);
  const summary = conversations.find(({ id }) => id === shown.id);
  if (!summary || shown.streams || summary.updated === shown.updated) return;
  const { status, messages } = await (await ask(`${shown.id}/messages`)).json();
  if (version !== shown.version) return;
  Object.assign(shown, { messages, updated: summary.updated });
  draw();
  if (status === "running") follow(shown, ask(`${shown.id}/stream`)).catch(() => {});
}

function drawList(conversations) {
  const rows = conversations.map(({ id, title, pending }) => [id, title, pending, id === chat.id]);
  if (listed === (listed = JSON.stringify(rows))) return;
  const link = ([id, title, pending, isOpen]) =>
    element(
      "a",
      { href: `#${id}`, ariaCurrent: String(isOpen) },
      element("span", {}, title),
      pending && element("span", { className: "dot", title: "Waiting for a manager" }),
    );
  $("#list").replaceChildren(...rows.map(link));
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  const text = input.value;
  input.value = "";
  send(text);
};
$("#stop").onclick = () => ask(`${chat.id}/stop`, {});
$("#new").onclick = () => open(crypto.randomUUID());
for (const example of $("#welcome").querySelectorAll("button")) {
  example.onclick = () => send(example.textContent);
}
onhashchange = () => {
  open(location.hash.slice(1) || crypto.randomUUID());
  refresh();
};
open(location.hash.slice(1) || crypto.randomUUID());
poll(refresh);
