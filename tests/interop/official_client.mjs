// Usage: node official_client.mjs ERA CALLS_AS_JSON COMMAND...   Prints each call's outcome as JSON.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, calls, command, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "interop", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: era === "2026-07-28" ? "auto" : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", async ({ params }) =>
  params.message.includes("DROP") ? { action: "decline" } : { action: "accept", content: {} },
);
await client.connect(new StdioClientTransport({ command, args, env: process.env }));
await client.listTools();
const outcomes = [];
for (const [name, values] of JSON.parse(calls)) {
  const result = await client.callTool({ name, arguments: values });
  outcomes.push(result.isError ? "error" : result.structuredContent);
}
console.log(JSON.stringify([client.getNegotiatedProtocolVersion(), outcomes]));
await client.close();
