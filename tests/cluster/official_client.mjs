// Usage: node official_client.mjs ERA URL   Prints what a confirmation, a subscription and a task came to.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { z } from "zod";

const [era, url] = process.argv.slice(2);
const modern = era === "2026-07-28";
const capabilities = { elicitation: { form: {} } };
const client = new Client({ name: "cluster", version: "1" }, { capabilities, versionNegotiation: { mode: modern ? "auto" : "legacy" } });
const pause = () => new Promise((resolve) => setTimeout(resolve, 50));
const send = (method, params) => client.request({ method, params }, z.looseObject({}));
const changed = [];
client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: {} }));
client.setNotificationHandler("notifications/resources/updated", ({ params }) => void changed.push(params.uri));
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

const confirmed = (await client.callTool({ name: "remove", arguments: {} })).content[0].text;

const uri = "notes://a";
await (modern ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
// An older client opens its stream in the background, so the first changes may come before it.
while (changed.length < 3) {
  await client.callTool({ name: "touch", arguments: { uri } });
  await pause();
}

// This client refuses the extension's results, so in the newer era it is the Python one that runs a task.
let task = null;
if (!modern) {
  const { taskId } = (await send("tools/call", { name: "ask", arguments: {}, task: {} })).task;
  task = (await send("tasks/result", { taskId })).content[0].text;
}
console.log(JSON.stringify([client.getNegotiatedProtocolVersion(), confirmed, changed[0], task]));
await client.close();
