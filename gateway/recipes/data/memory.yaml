# A knowledge graph for each caller.
# The server's own annotations are right: searching is a read, adding a write, and deleting destructive.
match:
  npm: ["@modelcontextprotocol/server-memory"]
  command: [mcp-server-memory]
tested: "@modelcontextprotocol/server-memory@2026.8.31"
keeps_state: false   # every call reads the file afresh
settings:
  env:
    MEMORY_FILE_PATH: ${caller_dir}/memory.jsonl   # by default it is inside the package
  concurrent_writes: 1                             # each change rewrites the whole file
