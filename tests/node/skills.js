// Reads every file of every skill with the TypeScript SDK, which verifies each, and prints their URIs.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { SkillsClient } from "@modelcontextprotocol/client/ext/skills";

const [url, key] = process.argv.slice(2);
const client = new Client({ name: "reader", version: "1" }, { versionNegotiation: { mode: "auto" } });
const requestInit = { headers: { Authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
const skills = new SkillsClient(client);
const verified = [];
for (const listed of (await skills.list()).skills) {
  const { skill } = await skills.get(listed.uri);
  for (const { uri } of skill.resources) {
    if ((await skills.read(skill, uri)).verified) verified.push(uri);
  }
}
console.log(JSON.stringify(verified));
await client.close();
