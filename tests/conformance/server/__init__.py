"""An MCP server, on the SDK, with every tool, resource and prompt that the conformance suite calls."""
