// Cards for what needs a person: what led to it, the form to answer it, and what became of it.
import { get, post, sleep } from "./api.js";
import { badge } from "./badges.js";
import { h, render } from "./dom.js";
import { approvalForm, crashForm, outcomeForm } from "./forms.js";
import { facts, labelLinks, link, moment, noteOf, terms } from "./parts.js";

const FORMS = {
  approval: approvalForm,
  result: outcomeForm,
  unknown: outcomeForm,
  crash: crashForm,
};
const RECHECK_MS = 1000;

// All screens share a card, so that an edit outlasts following a link.
const cards = new Map();

// A card stays once it is shown, and a new one goes last, so that none moves under the pointer.
export function cardList() {
  const element = h("div", { key: "cards" });
  const shown = new Set();

  function update({ cards: listed, by }) {
    for (const data of listed) {
      if (!cards.has(data.key)) cards.set(data.key, cardOf(data, by));
      shown.add(cards.get(data.key));
    }
    render(
      element,
      [...shown].map((card) => card.element),
    );
    const latest = new Map(listed.map((data) => [data.key, data]));
    // One that is no longer listed may have been answered, or just pushed off this page.
    for (const card of shown) {
      if (latest.has(card.key)) card.update(latest.get(card.key));
      else card.recheck();
    }
  }

  return { element, update, isEmpty: () => shown.size === 0 };
}

function cardOf(data, by) {
  const { key, run, call, need } = data;
  const element = h("article.card.request", { key });
  const message = h("p.message", { key: "message", role: "status" });
  const form = FORMS[need](data, by, send);
  // Of this page's own answer: "sent" until it is known to be "recorded" or to have "lost".
  let fate, sent;

  function update(latest) {
    if (data.answer || data.gone) return; // those are final, so `latest` is the older of the two
    // Or else the next card's buttons would move to where this one's were.
    if (data.is_open && !latest.is_open) element.style.minHeight = `${element.offsetHeight}px`;
    if (data.is_open !== latest.is_open) say("");
    data = latest.gone ? { ...data, ...latest } : latest;
    draw();
  }

  function draw() {
    element.classList.toggle("closed", !data.is_open);
    form.update?.(data);
    const body = [context(data), data.is_open && form.element];
    const isOwn = fate === "recorded" || (fate === "sent" && isSame(data.answer, sent, by));
    const verdict = !data.is_open && verdictOf(data, isOwn, Boolean(sent) || form.isEdited?.());
    render(element, heading(data), verdict, !data.gone && body, message);
  }

  function say(text, tone = "") {
    message.className = `message ${tone}`;
    render(message, text);
  }

  async function send(path, answer) {
    [fate, sent, form.element.disabled] = ["sent", answer, true];
    say("");
    try {
      const { stands, card } = await post(path, { run, call, key, ...answer });
      fate = stands ? "recorded" : "lost";
      update(card);
    } catch (error) {
      if (error.refused) {
        [fate, sent] = [];
        say(error.message, "problem");
      } else {
        await findOut();
      }
      return error.problems;
    } finally {
      form.element.disabled = false;
      draw();
    }
  }

  // No reply came, which does not mean that the answer was not recorded.
  async function findOut() {
    say("No reply came. Finding out whether your answer was recorded…");
    while (!(await reload())) await sleep(RECHECK_MS);
    if (data.is_open) say("Your answer has not been recorded. Try again.", "problem");
    else say("");
  }

  async function reload() {
    const latest = await get("card", { run, call, key }).catch(() => null);
    if (latest) update(latest);
    return Boolean(latest);
  }

  draw();
  return { key, element, update, recheck: () => data.is_open && reload() };
}

function isSame(answer, sent, by) {
  if (!answer || answer.by !== by || answer.yes !== sent.yes) return false;
  return !("text" in answer) || (answer.text ?? "") === (sent.text ?? "").trim();
}

function verdictOf({ gone, answer, status }, isOwn, hadOwn) {
  let text = gone ?? noteOf(status);
  if (isOwn) text += " The run acts on this when it next goes on.";
  else if (answer) text = `Already ${text[0].toLowerCase()}${text.slice(1)}`;
  const unused = hadOwn && !isOwn && h("b", null, " What you entered was not recorded.");
  return h(
    "p.verdict",
    { key: "verdict", role: "status" },
    text || `It is now ${status.badge}.`,
    unused,
  );
}

function heading({ run, tool, status, gone, since, expires, labels, is_open }) {
  const title = tool ? h("code", null, tool) : "The run did not finish";
  const deadline =
    expires && `${expires < Date.now() / 1000 ? "Expired" : "Expires"} ${moment(expires)}`;
  return h(
    "div",
    { key: "heading" },
    h("h2", null, !gone && badge(status.badge), title),
    facts(
      h("a", { href: link("run", { id: run }) }, `Run ${run}`),
      since && `Since ${moment(since)}`,
      is_open && deadline,
      labelLinks(labels),
    ),
    is_open && status.note && h("p.note", null, noteOf(status)),
  );
}

function context(data) {
  const caller = ({ tool, arguments: given }) => [h("code", null, tool), terms("values", given)];
  const openCall = ([tool, word]) => h("div", null, h("code", null, tool), " ", badge(word));
  const list = terms("context", [
    ["Waits because", data.reason],
    ["The tool", data.description],
    ["The user wrote", data.message],
    ["The model wrote", data.said],
    ...(data.callers ?? []).map((each) => ["Called from", caller(each)]),
    ["Open calls", data.open_calls?.length && data.open_calls.map(openCall)],
    [
      data.need === "approval" && data.answer?.yes ? "Approved with" : "Arguments",
      terms("values", data.arguments ?? []),
    ],
    ["Idempotency key", data.idempotency_key && h("samp", null, data.idempotency_key)],
    ["Its data", data.data && h("samp", null, data.data)],
    ["Its result", data.result],
  ]);
  return h("div", { key: "context" }, list);
}
