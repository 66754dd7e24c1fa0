# A knowledge graph for each caller. For one that a team shares, write ${server_dir}.
# The server's own annotations are right: searching is a read, adding a write, and deleting destructive.
servers:
  memory:
    npm: "@modelcontextprotocol/server-memory@2026.8.31"
    env:
      MEMORY_FILE_PATH: ${caller_dir}/memory.jsonl   # by default it is inside the package
    concurrent_writes: 1                             # each change rewrites the whole file

personas:
  reader: {access: read}
  writer: {access: write}
  admin: {access: destructive}
