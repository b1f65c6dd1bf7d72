// Usage: typescript_sdk.mjs [PORT]
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import * as z from "zod";
import { add, echo, rows } from "./tools.mjs";

const row = z.object({ id: z.int(), name: z.string(), score: z.number(), active: z.boolean() });
const tools = [
  ["add", { inputSchema: z.object({ a: z.int(), b: z.int() }), outputSchema: z.object({ result: z.int() }) }, add],
  ["rows", { inputSchema: z.object({ n: z.int() }), outputSchema: z.object({ result: z.array(row) }) }, rows],
  ["echo", { inputSchema: z.object({ text: z.string() }) }, echo],
];

function create() {
  const server = new McpServer({ name: "bench", version: "1.0" });
  for (const tool of tools) server.registerTool(...tool);
  return server;
}

if (process.argv[2]) {
  const { toNodeHandler } = await import("@modelcontextprotocol/node");
  const { createServer } = await import("node:http");
  createServer(toNodeHandler(createMcpHandler(create))).listen(Number(process.argv[2]), "127.0.0.1");
} else {
  (await import("@modelcontextprotocol/server/stdio")).serveStdio(create);
}
