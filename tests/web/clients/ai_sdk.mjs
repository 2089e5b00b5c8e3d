// The `ai` package's own chat class, on which `useChat` is built, against a running shop.
import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { ask, installed, managerApproves, openGate, run, timesPaid, until, url } from "./shop.mjs";

const ai = await import(pathToFileURL(installed.resolve("ai")));

class Chat extends ai.AbstractChat {
  constructor(who, { messages = [], ...options } = {}) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
      snapshot: structuredClone,
    };
    super({
      state,
      transport: new ai.DefaultChatTransport({ api: `${url}/`, headers: { who } }),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
      ...options,
    });
    this.who = who;
  }

  get shown() {
    return this.messages.map(outline);
  }

  get call() {
    return this.messages.flatMap((message) => message.parts).find(ai.isToolUIPart);
  }

  async history() {
    const { messages } = await ask(this.who, `/${this.id}/messages`);
    return ai.validateUIMessages({ messages });
  }

  // What the streams built is what a reload would show, but for reasoning, which is not stored.
  async ends(...expected) {
    await until(() => this.error || (this.status === "ready" && this.shown.at(-1) === expected.at(-1)));
    assert.ifError(this.error);
    assert.deepEqual(this.shown, expected);
    assert.deepEqual((await this.history()).map(essence), this.messages.map(essence));
  }
}

function outline({ parts }) {
  const words = (part) => part.text ?? `${part.type}:${part.state ?? part.mediaType}`;
  return parts.filter((part) => part.type !== "step-start").map(words).join(" | ");
}

function essence({ id, role, parts }) {
  const kept = parts.filter((part) => part.type !== "reasoning");
  return [id, role, kept.map((part) => [part.type, part.state, part.text, part.input, part.output])];
}

await run({
  async "an approval"() {
    const chat = new Chat("acme", { onToolCall: () => assert.fail("not the browser's") });
    for (const approved of [true, false]) {
      const chat = new Chat("acme/ada");
      await chat.sendMessage({ text: `refund S-${approved}` });
      const manager = new Chat("acme", { id: chat.id, messages: await chat.history() });
      await manager.resumeStream();
      assert.deepEqual(manager.call.approval.descriptor, { mayDecide: true });
      await manager.addToolApprovalResponse({ id: manager.call.approval.id, approved });
      const end = approved ? "output-available | Done." : "output-denied | Sorry.";
      await manager.ends(`refund S-${approved}`, `tool-refund:${end}`);
      assert.equal(timesPaid(`S-${approved}`), Number(approved));
    }
    await chat.sendMessage({ text: "crash S-0" });
    await chat.ends("crash S-0", "tool-crash:output-error | Sorry.");
  },

  async "a customer who talks on while a manager decides"() {
    const chat = new Chat("acme/ada");
    await chat.sendMessage({ text: "refund S-2" });
    assert.deepEqual(chat.call.approval.descriptor, { mayDecide: false });
    await chat.addToolApprovalResponse({ id: chat.call.approval.id, approved: true });
    await until(() => chat.error);
    assert.match(chat.error.message, /may not decide/);
    await chat.sendMessage({ text: "thanks" });
    assert.deepEqual([chat.shown.at(-1), timesPaid("S-2")], ["You said: thanks", 0]);

    await managerApproves(chat.id);
    await chat.resumeStream();
    chat.messages = await chat.history();
    const last = "You said: thanks | Here is an update.";
    await chat.ends("refund S-2", "tool-refund:output-available", "thanks", last);
    assert.equal(timesPaid("S-2"), 1);
  },

  async "an approval in an earlier message"() {
    const chat = new Chat("acme/ada");
    await chat.sendMessage({ text: "refund S-3" });
    await chat.sendMessage({ text: "thanks" });
    const manager = new Chat("acme", { id: chat.id, messages: await chat.history() });
    await manager.addToolApprovalResponse({ id: manager.call.approval.id, approved: true });
    await manager.sendMessage();
    await manager.resumeStream();
    const last = "You said: thanks | Here is an update.";
    await manager.ends("refund S-3", "tool-refund:output-available", "thanks", last);
  },

  async "an approved call that goes on to wait for its result"() {
    const chat = new Chat("acme");
    const { transport } = chat;
    const post = transport.sendMessages.bind(transport);
    let posts = 0;
    transport.sendMessages = (request) => (++posts > 2 ? assert.fail("sent again") : post(request));
    await chat.sendMessage({ text: "wire S-9" });
    await chat.addToolApprovalResponse({ id: chat.call.approval.id, approved: true });
    await chat.ends("wire S-9", "tool-wire:input-available");
  },

  async "a browser tool"() {
    const asked = [];
    const chat = new Chat("acme/ada", {
      onToolCall({ toolCall: { toolCallId, toolName, input, toolMetadata } }) {
        asked.push([toolName, input, toolMetadata.data]);
        const failure = { state: "output-error", errorText: "No permission." };
        chat.addToolOutput({ toolCallId, ...(asked.length > 1 ? failure : { output: { city: "Paris" } }) });
      },
    });
    const first = ["locate S-4", "tool-locate:output-available | Done."];
    await chat.sendMessage({ text: "locate S-4" });
    await chat.ends(...first);
    assert.deepEqual(asked, [["locate", { order: "S-4" }, { accuracy: "city" }]]);
    assert.deepEqual(chat.call.output, { city: "Paris" });
    await chat.sendMessage({ text: "locate S-5" });
    await chat.ends(...first, "locate S-5", "tool-locate:output-error | Sorry.");
    await chat.resumeStream();
    assert.equal(asked.length, 2);
  },

  async "a reconnect"() {
    const chat = new Chat("acme/ada");
    await chat.resumeStream(); // as `useChat({ resume: true })` does before the first message
    chat.sendMessage({ text: "slow sdk-reconnect" });
    await until(() => chat.shown[1] === "Counting. | One, ");
    await chat.stop(); // this only drops the connection

    const reloaded = new Chat("acme/ada", { id: chat.id, messages: await chat.history() });
    reloaded.resumeStream();
    await until(() => reloaded.shown[1] === "Counting. | One, ");
    openGate("sdk-reconnect");
    await reloaded.ends("slow sdk-reconnect", "Counting. | One, two.");

    await chat.resumeStream(); // too late to see it stream
    assert.match(chat.shown[1], /One, two\.$/);
    assert.equal(chat.shown.length, 2);
  },

  async "a stop"() {
    const reasons = [];
    const chat = new Chat("acme/ada", { onFinish: (end) => reasons.push(end.finishReason) });
    const sent = chat.sendMessage({ text: "slow never" });
    await until(() => chat.shown[1] === "Counting. | One, ");
    await ask("acme/ada", `/${chat.id}/stop`, {});
    await sent;
    await chat.sendMessage({ text: "hello" });
    await chat.ends("slow never", "Counting. | One, ", "hello", "You said: hello");
    assert.deepEqual(reasons, ["interrupted", "stop"]);
  },

  async "a request that is made again"() {
    const chat = new Chat("acme/ada");
    chat.sendMessage({ text: "flaky sdk-flaky" });
    await until(() => chat.shown[1] === "Hmm. | Wrong | tool-refund:input-streaming");
    openGate("sdk-flaky");
    await chat.ends("flaky sdk-flaky", "Right.");
  },

  async "a failure and a retry"() {
    const chat = new Chat("acme/ada");
    const files = [{ type: "file", mediaType: "text/csv", url: "data:text/csv;base64,YQ==" }];
    await chat.sendMessage({ text: "fail sdk-fail", files });
    assert.match(chat.error.message, /could not finish/);
    openGate("sdk-fail");
    await chat.regenerate();
    await chat.ends("file:text/csv | fail sdk-fail", "You said: fail sdk-fail");
  },
});
