# AWS's public documentation. It uses no credentials, and itself refuses addresses outside that documentation.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  pypi: [awslabs.aws-documentation-mcp-server]
tested: awslabs.aws-documentation-mcp-server==1.2.3
keeps_state: false
settings:
  # It has no annotations. Each tool fetches or searches public pages.
  classify:
    read_documentation: read
    read_sections: read
    recommend: read
    search_documentation: read
    search_table: read
  isolation: shared                  # what it serves is the same for every caller
  audit_args: [url, search_phrase]   # these leave the organisation, and can carry data with them
