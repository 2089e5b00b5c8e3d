// What both clients' scenarios share. The arguments are the chat's URL and the shop's folder.
import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const [url, folder] = process.argv.slice(2);
export const installed = createRequire(join(process.env.CALLSHEET_NPM, "index.js"));

// Both clients warn of whatever they tolerate but do not expect.
console.warn = (...words) => assert.fail(words.join(" "));

export const openGate = (name) => writeFileSync(join(folder, name), "");

export function timesPaid(order) {
  const ledger = join(folder, "ledger");
  const lines = existsSync(ledger) ? readFileSync(ledger, "utf8").split("\n") : [];
  return lines.filter((line) => line.startsWith(`${order} `)).length;
}

export async function ask(who, path, body) {
  const headers = { who, "content-type": "application/json" };
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(url + path, { headers, ...post });
  assert.ok(response.ok, `${path} gave ${response.status}`);
  return response.status === 204 ? null : response.json();
}

export async function until(condition) {
  for (let tries = 0; !(await condition()); tries++) {
    assert.ok(tries < 3000, `never came true: ${condition}`);
    await sleep(10);
  }
}

export async function managerApproves(chat) {
  const { approvals } = await ask("acme", "/approvals");
  const { id } = approvals.find((each) => each.conversation.id === chat);
  await ask("acme", `/${chat}/decisions`, { id, approved: true });
}

export async function run(scenarios) {
  for (const [name, scenario] of Object.entries(scenarios)) {
    await scenario();
    console.log(`passed: ${name}`);
  }
}
