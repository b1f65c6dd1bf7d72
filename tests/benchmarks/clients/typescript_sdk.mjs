// Usage: typescript_sdk.mjs SERVER-COMMAND...  Prints each column's latencies and duration as JSON.
import assert from "node:assert";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [command, ...args] = process.argv.slice(2);
const add = [{ name: "add", arguments: { a: 1, b: 2 } }, (value) => value === 3];
const rows = [{ name: "rows", arguments: { n: 1000 } }, (value) => value.length === 1000];
const loads = { "one at a time": [...add, 1], "64 in flight": [...add, 64], rows: [...rows, 1] };
const clock = () => performance.now() / 1000;

const client = new Client({ name: "bench", version: "1.0" }, { versionNegotiation: { mode: "auto" } });
await client.connect(new StdioClientTransport({ command, args }));
await client.listTools();
const report = {};
for (const [column, [params, check, window]] of Object.entries(loads)) {
  for (const seconds of [0.3, 1]) {
    const [latencies, start] = [[], clock()];
    const keepCalling = async () => {
      for (let sent; (sent = clock()) < start + seconds; latencies.push(clock() - sent)) {
        assert(check((await client.callTool(params)).structuredContent));
      }
    };
    await Promise.all(Array.from({ length: window }, keepCalling));
    report[column] = [latencies, clock() - start];
  }
}
console.log(JSON.stringify(report));
await client.close();
