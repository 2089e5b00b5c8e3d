// The forms on cards. `send(path, answer)` resolves to the problems by field, if there are any.
import { h, render } from "./dom.js";
import { confirmed } from "./parts.js";

export function approvalForm(data, by, send) {
  const fields = data.fields.map((field, n) => fieldOf(field, `${data.key}-${n}`));
  const edited = () => fields.filter((field) => field.isEdited());
  const why = h("input", { placeholder: "Why not? The model is told.", ariaLabel: "Reason" });
  const approve = h("button.approve", { onclick: sendApproval }, "Approve");
  const deny = h("button.deny", { onclick: () => send("decide", { yes: false, text: why.value }) });
  const element = h(
    "fieldset",
    { key: "form", oninput: () => render(approve, edited().length ? "Approve edit" : "Approve") },
    h(
      "div.fields",
      null,
      fields.map((field) => field.elements),
    ),
    h("div.actions", null, approve, deny, why, signature(by)),
  );

  async function sendApproval() {
    const edits = Object.fromEntries(edited().map((field) => [field.name, field.input.value]));
    const problems = new Map(Object.entries((await send("decide", { yes: true, edits })) ?? {}));
    for (const field of fields) field.complain(problems.get(field.name));
    fields.find((field) => problems.has(field.name))?.input.focus();
  }

  function update({ status }) {
    approve.hidden = status.badge === "expired";
    render(deny, approve.hidden ? "Dismiss" : "Deny");
  }

  return { element, update, isEdited: () => edited().length > 0 || why.value !== "" };
}

function fieldOf({ name, label, text, is_absent, hint, description, choices, sources }, id) {
  const option = (value) => h("option", { value }, value || "(not given)");
  const input = choices.length
    ? h("select", { id, value: text }, choices.map(option))
    : h("textarea", { id, value: text, rows: text.split("\n").length, spellcheck: false });
  if (is_absent) input.placeholder = "Not given";
  const problem = h("p.problem", { id: `${id}-problem` });
  input.setAttribute("aria-describedby", problem.id);
  const isEdited = () => input.value !== text;
  const notes = h(
    "p.hint",
    null,
    h("span", null, [hint, description].filter(Boolean).join(" · ")),
    sources.map(sourceOf),
  );

  function complain(explanation) {
    input.ariaInvalid = explanation ? "true" : null;
    render(problem, explanation);
  }

  input.oninput = () => {
    input.classList.toggle("changed", isEdited());
    complain();
  };
  const elements = [
    h("label", { htmlFor: id }, label),
    h("div.field", null, input, problem, notes),
  ];
  return { name, input, elements, isEdited, complain };
}

function sourceOf([path, source]) {
  const where = source === "nowhere" ? "not seen earlier in the run" : source;
  return h(
    source === "from the user" ? "span.source" : "span.source.other",
    null,
    path ? `${path}: ${where}` : where,
  );
}

export function outcomeForm(_, by, send) {
  const placeholder = "Its result, as text or JSON, or why it failed. The model is told.";
  const account = h("textarea", { placeholder, rows: 1, ariaLabel: "What happened" });
  const settle = (yes) => () => send("settle", { yes, text: account.value });
  const element = h(
    "fieldset",
    { key: "form" },
    account,
    h(
      "div.actions",
      null,
      h("button.approve", { onclick: settle(true) }, "It succeeded"),
      h("button.deny", { onclick: settle(false) }, "It had no effect"),
      signature(by),
    ),
  );
  return { element, isEdited: () => account.value !== "" };
}

export function crashForm({ run }) {
  const advice = "To go on, resume it from your program. A fleet's worker does that by itself.";
  return { element: h("fieldset", { key: "form" }, h("p.hint", null, advice), stopButton(run)) };
}

export function stopButton(id) {
  const consequence = "No new call starts, and this turn's waiting calls are withdrawn.";
  return confirmed("Stop the run", consequence, "stop", { id });
}

const signature = (by) => by && h("span.signature", null, `You answer as ${by}`);
