// The official TypeScript client as a host whose user accepts every question.
// It reads a job from stdin and prints a report, both as guard_tasks.py describes them.
import { json } from "node:stream/consumers";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { command, revision, calls } = await json(process.stdin);
const client = new Client(
  { name: "typescript", version: "1" },
  {
    capabilities: { elicitation: {} },
    versionNegotiation: { mode: revision < "2026" ? "legacy" : { pin: revision } },
  },
);
let asked = 0;
client.setRequestHandler("elicitation/create", () => {
  asked += 1;
  return { action: "accept" };
});
const [program, ...args] = command;
await client.connect(new StdioClientTransport({ command: program, args, env: process.env }));
await client.listTools();
const results = [];
for (const [name, given] of calls) {
  asked = 0;
  const result = await client.callTool({ name, arguments: given }, { timeout: 300_000 });
  const text = result.content.map((block) => block.text ?? block.type).join("\n");
  results.push({ asked, failed: Boolean(result.isError), text });
}
console.log(JSON.stringify({ revision: client.getNegotiatedProtocolVersion(), results }));
await client.close();
