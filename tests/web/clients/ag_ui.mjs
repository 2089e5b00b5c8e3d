// `HttpAgent` of @ag-ui/client, which checks each event and their order, against a running shop.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { ask, installed, managerApproves, openGate, run, timesPaid, until, url } from "./shop.mjs";

const { HttpAgent } = installed("@ag-ui/client");

class Chat extends HttpAgent {
  constructor(who, threadId) {
    super({ url: `${url}/ag-ui`, headers: { who }, threadId });
    this.events = [];
    this.subscribe({ onEvent: ({ event }) => void this.events.push(event) });
  }

  get shown() {
    const calls = (message) => message.toolCalls?.map(({ function: f }) => f.name) ?? [];
    return this.messages.flatMap((message) => [message.content || [], calls(message)].flat());
  }

  get outcome() {
    return this.events.at(-1).outcome;
  }

  say(content) {
    this.addMessage({ id: randomUUID(), role: "user", content });
    return this.runAgent();
  }

  // What the streams built is what a reload would show, but for reasoning, which is not stored.
  async shows(...expected) {
    assert.deepEqual(this.shown, expected);
    const { messages } = await ask(this.headers.who, `/${this.threadId}/messages?format=ag-ui`);
    const built = this.messages.filter((message) => message.role !== "reasoning");
    assert.deepEqual(built.map(essence), messages.map(essence));
  }
}

function essence({ id, role, content, toolCalls = [] }) {
  const calls = toolCalls.map(({ id, function: f }) => [id, f.name, JSON.parse(f.arguments)]);
  return [id, role, content, calls];
}

await run({
  async "an approval"() {
    for (const approved of [true, false]) {
      const order = `G-${approved}`;
      const chat = new Chat("acme/ada");
      await chat.say(`refund ${order}`);
      const manager = new Chat("acme", chat.threadId);
      await manager.runAgent();
      const [{ id, metadata }] = manager.pendingInterrupts;
      assert.deepEqual(metadata.arguments, { order });
      await manager.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { approved } }] });
      const end = approved ? [`{"refunded":"${order}"}`, "Done."] : ["The call was denied.", "Sorry."];
      await manager.shows(`refund ${order}`, "refund", ...end);
      assert.equal(timesPaid(order), Number(approved));
    }
  },

  async "a customer who talks on while a manager decides"() {
    const chat = new Chat("acme/ada");
    await chat.say("refund G-2");
    assert.equal(chat.events.at(-2).value[0].waitsFor, "approval");
    await chat.say("thanks");
    await managerApproves(chat.threadId);
    await until(async () => (await ask("acme", `/${chat.threadId}/messages`)).status === "done");
    await chat.say("bye"); // the client has missed a reply, which goes before this
    const refund = ["refund G-2", "refund", '{"refunded":"G-2"}'];
    await chat.shows(...refund, "thanks", "You said: thanks", "Here is an update.", "bye", "You said: bye");
    assert.equal(timesPaid("G-2"), 1);
  },

  async "a browser tool"() {
    const chat = new Chat("acme/ada");
    await chat.say("locate G-3");
    const [toolCallId] = chat.outcome.pendingToolCallIds;
    assert.deepEqual(chat.events.at(-2).value[0].data, { accuracy: "city" });
    chat.addMessage({ id: randomUUID(), role: "tool", toolCallId, content: "Paris" });
    await chat.runAgent();
    await chat.shows("locate G-3", "locate", "Paris", "Done.");
  },

  async "a reconnect"() {
    const chat = new Chat("acme/ada");
    const cut = chat.say("slow ag-reconnect");
    await until(() => chat.shown.at(-1) === "One, ");
    chat.abortRun(); // this only drops the connection
    await cut;

    chat.events = [];
    const resumed = chat.runAgent();
    await until(() => chat.events.some((event) => event.delta === "One, "));
    openGate("ag-reconnect");
    await resumed;
    await chat.shows("slow ag-reconnect", "Counting.", "One, two.");

    const reloaded = new Chat("acme/ada", chat.threadId);
    await reloaded.runAgent();
    await reloaded.shows("slow ag-reconnect", "One, two.");
  },

  async "a stop"() {
    const chat = new Chat("acme/ada");
    const sent = chat.say("slow never");
    await until(() => chat.shown.at(-1) === "One, ");
    await ask("acme/ada", `/${chat.threadId}/stop`, {});
    await sent;
    assert.deepEqual(chat.outcome, { type: "cancelled" });
    await chat.say("hello");
    await chat.shows("slow never", "Counting.", "One, ", "hello", "You said: hello");
  },

  async "a request that is made again"() {
    const chat = new Chat("acme/ada");
    const sent = chat.say("flaky ag-flaky");
    await until(() => chat.shown.at(-1) === "refund");
    openGate("ag-flaky");
    await sent;
    await chat.shows("flaky ag-flaky", "Right.");
  },

  async "a call inside a sub-agent"() {
    const chat = new Chat("acme/ada");
    await chat.say("delegate G-4");
    await chat.shows("delegate G-4", "delegate", "refund");
  },

  async "a failure"() {
    const chat = new Chat("acme/ada");
    await chat.say("fail never");
    assert.match(chat.events.at(-1).message, /could not finish/);
    await chat.shows("fail never");
  },
});
