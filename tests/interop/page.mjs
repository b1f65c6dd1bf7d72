// page.mjs CHROMIUM SERVER PAGE...: what each page gets from the server, by WebSocket and by fetch.
import { chromium } from "playwright-core";

const [executablePath, server, ...pages] = process.argv.slice(2);
// Playwright's own arguments already turn off background networking.
const args = ["--disable-gpu", "--disable-quic", "--disable-sync", "--no-proxy-server"];
args.push("--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
const browser = await chromium.launch({ executablePath, args, chromiumSandbox: process.getuid?.() !== 0 });

async function call(server) {
  const version = "2026-07-28";
  const _meta = { "io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {} };
  const params = { name: "note", arguments: { page: location.hostname }, _meta };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params });
  const headers = { "content-type": "application/json", "mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "note" };
  const bySocket = new Promise((resolve, reject) => {
    const socket = new WebSocket(server, "mcp");
    socket.onopen = () => socket.send(body);
    socket.onmessage = (event) => resolve(JSON.parse(event.data));
    socket.onerror = reject;
  });
  const byFetch = fetch(server.replace("ws", "http"), { method: "POST", headers, body }).then((it) => it.json());
  return Promise.all([bySocket, byFetch].map((it) => it.then((reply) => reply.result.content[0].text, () => "refused")));
}

const outcomes = [];
for (const url of pages) {
  const page = await browser.newPage();
  await page.goto(url);
  outcomes.push(await page.evaluate(call, server));
}
await browser.close();
console.log(JSON.stringify(outcomes));
