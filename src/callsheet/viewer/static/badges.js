// Every badge: its colour, and what it means.
import { h } from "./dom.js";

const BADGES = {
  running: ["blue", "A process is working on it now."],
  waiting: ["amber", "The run waits for an approval or a result."],
  ready: ["blue", "All that the run waited for has come. It goes on when it is resumed."],
  done: ["green", "The run came to its end. Some of its calls may have failed."],
  stopped: ["grey", "A person, a limit or an error ended the run early. It can be resumed."],
  crashed: ["red", "The run's process ended in the middle of it. Resume it or stop it."],
  queued: ["grey", "A call whose turn has not come, or a run that waits for a fleet's worker."],
  "needs approval": ["amber", "The call runs only if a person approves it."],
  approved: ["green", "A person approved the call."],
  edited: ["blue", "A reviewer changed the call's arguments."],
  denied: ["red", "A person or a check refused the call. It did not run."],
  expired: ["grey", "The call was not approved and run in time. It did not run."],
  "awaits result": ["amber", "The call has started, and its result will come from outside."],
  overdue: ["red", "The time for the call's result has run out. It can still be settled."],
  paused: ["amber", "A script or a sub-agent that goes on once the calls inside it have ended."],
  interrupted: ["amber", "A crash cut the call off. It is safe to run again, as a resume will."],
  unknown: ["red", "A write that may or may not have taken effect. Check, and settle it."],
  settled: ["blue", "The call's outcome was given from outside."],
  ok: ["green", "The call succeeded."],
  error: ["red", "A call failed."],
  skipped: ["grey", "The call was withdrawn, or an earlier one failed. It did not run."],
  early: ["blue", "A read that started while the model was still writing its reply."],
  untrusted: ["violet", "Content that may hold injected text. Writes after it need approval."],
  private: ["violet", "Data that must not leak. Untrusted reads after it may need approval."],
  clean: ["green", "The client has read nothing untrusted or private."],
};

export const toneOf = (word) => BADGES[word]?.[0] ?? word;
export const badge = (word) => h(`span.badge.${toneOf(word)}`, { title: BADGES[word][1] }, word);

export function glossary() {
  const entry = ([word, [, meaning]]) => [h("dt", null, badge(word)), h("dd", null, meaning)];
  const list = h("dl", null, Object.entries(BADGES).map(entry));
  return h("details.glossary", null, h("summary", null, "What the badges mean"), list);
}
