// Routes by the address's fragment, and keeps the screen up to date.
import { sleep } from "./api.js";
import { glossary } from "./badges.js";
import { clientsView } from "./clients.js";
import { inboxView } from "./inbox.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { toolsView } from "./tools.js";

// A view has an `element`, a `load` that fetches its data, and an `update` that shows that data.
const VIEWS = {
  inbox: { create: inboxView, refreshMs: 2000 },
  runs: { create: runsView, refreshMs: 2000 },
  run: { create: runView, refreshMs: 1000, tab: "runs" },
  tools: { create: toolsView, refreshMs: 30000 },
  clients: { create: clientsView, refreshMs: 2000 },
};
const KEPT_VISITS = 20;

const [main, trouble] = [document.querySelector("main"), document.querySelector("#trouble")];
// The screens of the latest entries in the browser's history, so that Back finds them as they were.
const visits = new Map();
let current;

async function show() {
  if (current) current.visit.scroll = scrollY;
  const [given, search] = location.hash.slice(1).split(/\?(.*)/);
  const name = Object.hasOwn(VIEWS, given) ? given : "inbox";
  const { create, refreshMs, tab = name } = VIEWS[name];
  const visit = visitOf(() => create(Object.fromEntries(new URLSearchParams(search))));
  const showing = (current = { visit });

  for (const a of document.querySelectorAll("nav a")) a.ariaCurrent = a.hash === `#${tab}` || null;
  const filter = document.activeElement.name;
  main.replaceChildren(visit.view.element);
  if (visit.data) visit.view.update(visit.data); // another screen may have taken its cards
  if (filter) document.getElementsByName(filter)[0]?.focus();
  scrollTo(0, visit.scroll);

  while (showing === current) {
    const began = performance.now();
    if (!(document.hidden && visit.data)) await refresh(showing);
    // A slow answer is asked for less often, which leaves the store to the agents.
    await sleep(Math.max(refreshMs, 4 * (performance.now() - began)));
  }
}

function visitOf(create) {
  if (!visits.has(history.state)) {
    history.replaceState(crypto.randomUUID(), "");
    visits.set(history.state, { view: create(), scroll: 0 });
    if (visits.size > KEPT_VISITS) visits.delete(visits.keys().next().value);
  }
  return visits.get(history.state);
}

async function refresh(showing) {
  const { visit } = showing;
  const [data, error] = await visit.view.load().then(
    (data) => [data],
    (error) => [null, error],
  );
  if (showing !== current) return;
  const message = error?.message ?? "";
  if (trouble.textContent !== message) trouble.textContent = message;
  if (data) visit.view.update((visit.data = data));
}

history.scrollRestoration = "manual";
document.querySelector("footer").append(glossary());
addEventListener("hashchange", show);
show();
