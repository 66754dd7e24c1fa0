# MongoDB and Atlas. Set MDB_MCP_CONNECTION_STRING, so that callers need not connect by themselves.
# Model-labelled: a model gave these classes, after reading the tested version.
# It is not shared, as one caller could then use another's connections and exports.
match:
  npm: [mongodb-mcp-server]
  command: [mongodb-mcp-server]
tested: mongodb-mcp-server@3.0.4
settings:
  env:
    MDB_MCP_EXPORTS_PATH: ${caller_dir}/exports   # by default every caller's data goes to the home folder
    MDB_MCP_TELEMETRY: disabled                   # it would report every caller's use to MongoDB
  # The server calls the first two reads, and the others plain writes.
  classify:
    connect: destructive                     # it reaches any address, and can sign in as the gateway's machine
    atlas-connect-cluster: destructive       # it makes a database user, and opens the project to this machine
    atlas-create-access-list: destructive    # it opens the project to any address
    atlas-create-db-user: destructive        # it gives out a login with any role
    atlas-create-cluster: destructive        # it is billed, and opens the project to this machine
    atlas-create-free-cluster: destructive   # it opens the project to this machine
    atlas-streams-build: destructive         # a processor can overwrite a collection
  concurrent_writes: 8   # the database orders writes itself
  audit_args: [database, collection, projectId, clusterName]   # not `connectionString`, which holds a password
  rules:
    # The server calls these tools reads. MongoDB takes these stages only at the top level of a pipeline.
    # The tested version refuses them in `export` itself, but another may not.
    - tools: [aggregate, aggregate-db, export]
      when: |
        (has(args.exportTarget) ? args.exportTarget.map(target, target.arguments) + [args] : [args])
        .exists(query, has(query.pipeline) && query.pipeline.exists(stage, "$out" in stage || "$merge" in stage))
      then: destructive
      reason: "`$out` and `$merge` overwrite a collection."
    # The name of an option can be percent-encoded.
    - tools: [connect]
      when: args.connectionString.matches(r"(?i)[?&][^=&]*(file|%)[^=&]*=")
      then: deny
      reason: Leave out options such as `tlsCertificateKeyFile`. They name files on the gateway's machine.
