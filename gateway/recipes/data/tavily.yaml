# Searching and reading the web. Tavily's machines fetch the pages, so private addresses are out of reach.
# Model-labelled: a model gave these classes, after reading the tested version.
# Every call spends credits, and crawling and research spend many, so consider a `rate_limit`.
match:
  npm: [tavily-mcp]
  command: [tavily-mcp]
tested: tavily-mcp@0.2.22
keeps_state: false
settings:
  # It has no annotations.
  classify:
    tavily_search: read
    tavily_extract: read
    tavily_crawl: read
    tavily_map: read
    tavily_research: read
  isolation: shared                       # each call is made with the same key, and no result is kept
  audit_args: [query, url, urls, input]   # these leave the organisation, and can carry data with them
