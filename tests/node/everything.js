// Uses all of server-everything through the gateway with the TypeScript SDK. Arguments: URL, key, revision.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, key, revision] = process.argv.slice(2);
const cases = JSON.parse(readFileSync(new URL("everything.json", import.meta.url)));
const client = new Client(
  { name: "typescript-host", version: "1" },
  {
    capabilities: { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} },
    versionNegotiation: { mode: revision === "2026-07-28" ? "auto" : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", ({ params }) =>
  params.mode === "url" ? { action: "accept" } : { action: "accept", content: { name: "Ada", interpretation: "programming" } },
);
client.setRequestHandler("sampling/createMessage", () => ({
  role: "assistant",
  model: "none",
  content: { type: "text", text: "a sampled answer" },
}));
client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///a-root" }] }));
const requestInit = { headers: { Authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const ours = ({ name }) => name.startsWith("all__");
const tools = (await client.listTools()).tools.filter(ours);
for (const { name, execution } of tools) {
  const [args, expected] = cases.tools[name.slice(5)];
  // `callTool` itself declines a tool that requires a task; the gateway runs the task for a plain call.
  const result = execution?.taskSupport === "required"
    ? await client.request({ method: "tools/call", params: { name, arguments: args } })
    : await client.callTool({ name, arguments: args });
  assert(!result.isError && JSON.stringify(result).includes(expected), `${name}: ${JSON.stringify(result)}`);
}
const { resources } = await client.listResources();
const { resourceTemplates } = await client.listResourceTemplates();
const uris = [...resources.map(({ uri }) => uri), ...resourceTemplates.map((t) => t.uriTemplate.replace("{resourceId}", "3"))];
for (const uri of uris) assert.equal((await client.readResource({ uri })).contents[0].uri, uri);
const prompts = (await client.listPrompts()).prompts.filter(ours);
for (const { name } of prompts) assert((await client.getPrompt({ name, arguments: cases.prompts[name.slice(5)] })).messages.length);

const era = client.getNegotiatedProtocolVersion();
console.log(JSON.stringify({ era, tools: tools.length, resources: resources.length, prompts: prompts.length }));
await client.close();
