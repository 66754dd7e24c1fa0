# Notion's API. The server calls every request but a GET destructive.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  npm: ["@notionhq/notion-mcp-server"]   # Notion's hosted server has other tools
  command: [notion-mcp-server]
tested: "@notionhq/notion-mcp-server@2.5.2"
keeps_state: false
settings:
  # Updating, moving and deleting stay destructive. `API-patch-page` can put a page in the trash.
  classify:
    API-post-search: read             # a search, sent as a POST
    API-query-data-source: read       # the same
    API-create-a-comment: write
    API-create-a-data-source: write
    API-post-page: write
    API-patch-block-children: write   # it only appends
  isolation: shared      # each call is one request with the same token, and nothing is kept between calls
  concurrent_writes: 8   # for the same reason
  audit_args: [page_id, block_id, data_source_id, database_id, parent]
