"""Wicket, an MCP gateway."""

__version__ = "0.1.0"
