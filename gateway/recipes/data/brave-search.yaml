# Brave's own search server. Every tool is a request to Brave's search API.
# Model-labelled: a model gave these classes, after reading the tested version.
match:
  npm: ["@brave/brave-search-mcp-server"]
  command: [brave-search-mcp-server]
tested: "@brave/brave-search-mcp-server@2.1.4"
keeps_state: false
settings:
  # Its annotations do not say that these only read.
  classify:
    brave_web_search: read
    brave_local_search: read
    brave_place_search: read
    brave_image_search: read
    brave_video_search: read
    brave_news_search: read
    brave_llm_context: read
    brave_summarizer: read
  isolation: shared              # each call is made with the same key, and no result is kept
  audit_args: [query, goggles]   # these leave the organisation, and can carry data with them
