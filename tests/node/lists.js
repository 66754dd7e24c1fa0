// Prints the names in each list, as both generations of the TypeScript SDK read them. Arguments: URL, key.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as FirstTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, key] = process.argv.slice(2);
const about = { name: "typescript-host", version: "1" };
const seen = [];
for (const [client, Transport] of [
  [new FirstClient(about), FirstTransport],
  [new Client(about, { versionNegotiation: { mode: "legacy" } }), StreamableHTTPClientTransport],
  [new Client(about, { versionNegotiation: { mode: "auto" } }), StreamableHTTPClientTransport],
]) {
  await client.connect(new Transport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }));
  const { tools } = await client.listTools();
  // A client may compile an output schema only when its tool is called.
  for (const { name } of tools.filter(({ name }) => name.includes("output"))) {
    await client.callTool({ name, arguments: {} });
  }
  const { prompts } = await client.listPrompts();
  const { resources } = await client.listResources();
  const { resourceTemplates } = await client.listResourceTemplates();
  seen.push([...tools, ...prompts, ...resources, ...resourceTemplates].map(({ name }) => name));
  await client.close();
}
console.log(JSON.stringify(seen));
