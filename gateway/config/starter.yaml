# Wicket's configuration. Relative paths are relative to this file.
listen: 127.0.0.1:8300

# Each server is a package, a program or an address to call. After changing them, run `wicket lock`.
servers:
  # files:
  #   npm: "@modelcontextprotocol/server-filesystem@2026.8.31"
  #   args: [/srv/docs]
  # notes:
  #   command: python
  #   args: [notes_server.py]
  #   deny: ["delete_*"]
  # tickets:
  #   url: https://tickets.example.com/mcp
  #   headers: {Authorization: "Bearer ${TICKETS_TOKEN}"}

# What each kind of caller may use: read < write < destructive.
personas:
  reader: {access: read}
  writer: {access: write}
  admin: {access: destructive}

# `wicket key NAME --persona reader` adds a caller here.
callers:
