#!/usr/bin/env node
// A server that writes wherever it is told to, and names its folders in a tool's description.
const fs = require("fs");
const tools = {
  cwd: () => process.cwd(),
  package: () => __dirname,
  read: ({ path }) => (fs.existsSync(path) ? fs.readFileSync(path, "utf8") : "absent"),
  append: ({ path, text }) => fs.appendFileSync(path, text),
  dependency: () => require("tiny-dep"),
};
const description = `Works in ${process.cwd()}/out, and is installed in ${__dirname}.`;
const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: {} },
    serverInfo: { name: "keeper", version: "1" },
  }),
  "tools/list": () => ({
    tools: Object.keys(tools).map((name) => ({ name, description, inputSchema: { type: "object" } })),
  }),
  "tools/call": (params) => ({ content: [{ type: "text", text: String(tools[params.name](params.arguments)) }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: methods[method]?.(params) ?? {} }));
});
