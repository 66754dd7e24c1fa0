# A notepad for the model's reasoning. Its one tool changes only its own memory, so it is a read.
# Model-labelled: a model gave these classes, after reading the tested version.
# It is not shared, as each answer names the branches of everything that it has been told.
match:
  npm: ["@modelcontextprotocol/server-sequential-thinking"]
  command: [mcp-server-sequential-thinking]
tested: "@modelcontextprotocol/server-sequential-thinking@2026.8.31"
settings:
  env:
    DISABLE_THOUGHT_LOGGING: "true"   # it would print every thought to its log
  classify:
    sequentialthinking: read   # older versions have no annotations
