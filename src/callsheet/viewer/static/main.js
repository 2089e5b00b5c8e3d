// Routes by the address's fragment, and keeps the view up to date.
import { get } from "./api.js";
import { inboxView } from "./inbox.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { toolsView } from "./tools.js";

const VIEWS = {
  runs: { create: runsView, refreshMs: 2000 },
  run: { create: runView, refreshMs: 1000, tab: "runs" },
  inbox: { create: inboxView, refreshMs: 2000 },
  tools: { create: toolsView, refreshMs: 30000 },
};
const trouble = document.querySelector("#trouble");
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
let current;

async function show() {
  const [given, search] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(VIEWS, given) ? given : "runs";
  const { create, refreshMs, tab = name } = VIEWS[name];
  const query = Object.fromEntries(new URLSearchParams(search));
  const view = (current = create(query));
  for (const a of document.querySelectorAll("nav a")) a.ariaCurrent = a.hash === `#${tab}` || null;
  document.querySelector("main").replaceChildren(view.element);
  scrollTo(0, 0);

  let shown;
  async function refresh() {
    const data = await get(name, query);
    const latest = JSON.stringify(data);
    if (latest !== shown) view.update(data);
    shown = latest;
  }

  while (view === current) {
    const began = performance.now();
    const error = document.hidden && shown ? null : await refresh().catch((error) => error);
    if (view === current) trouble.textContent = error?.message ?? "";
    // A slow answer is asked for less often, which leaves the store to the agents.
    await sleep(Math.max(refreshMs, 4 * (performance.now() - began)));
  }
}

addEventListener("hashchange", show);
show();
