# One SQLite database. Without `--db-path`, each caller has their own, in the folder where their process starts.
# It is not shared, as each process keeps a memo of insights.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  pypi: [mcp-server-sqlite]   # an npm package has a program of this name too, with other tools
tested: mcp-server-sqlite==2025.4.25
settings:
  constraints: ["mcp<2"]   # it does not start with later versions of the SDK
  # It has no annotations. `write_query` stays destructive, as it can delete rows and drop tables.
  classify:
    list_tables: read
    describe_table: read
    read_query: read        # the server takes a single statement, which must start with SELECT
    create_table: write     # the same, with CREATE TABLE
    append_insight: write
  concurrent_writes: 1   # SQLite has one writer at a time
  audit_args: [table_name]   # not `query`, which holds the data itself
  rules:
    # The server runs anything but a SELECT here, and ATTACH and VACUUM INTO create files wherever they are told to.
    - tools: [write_query]
      when: |
        !args.query.matches(r"(?i)^(\s|--[^\n]*\n)*((INSERT|REPLACE|UPDATE|DELETE|WITH|CREATE|ALTER|DROP|ANALYZE|REINDEX)\b|VACUUM[\s;]*$)")
      then: deny
      reason: Give a statement that changes rows or tables. ATTACH, VACUUM INTO and PRAGMA reach the gateway's machine.
