# Documentation of libraries. Both tools only look things up, as the server says.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  npm: ["@upstash/context7-mcp"]
  url: ["https://mcp.context7.com/*"]   # the package's README gives one list of tools for both
  command: [context7-mcp]
tested: "@upstash/context7-mcp@4.7.1"
keeps_state: false
settings:
  isolation: shared                             # what it serves is the same for every caller
  audit_args: [libraryName, libraryId, query]   # a question leaves the organisation, and can carry data with it
