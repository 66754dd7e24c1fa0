#!/usr/bin/env node
// The Node counterpart of probe.py.
const held = [];
const tools = {
  dependency: () => require("tiny-dep"),
  allocate: ({ mib }) => held.push(Buffer.alloc(mib << 20, 1)),
};
const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: {} },
    serverInfo: { name: "probe", version: "1" },
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })) }),
  "tools/call": (params) => ({ content: [{ type: "text", text: String(tools[params.name](params.arguments)) }] }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: methods[method]?.(params) ?? {} }));
});
