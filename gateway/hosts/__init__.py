"""Facing hosts: streamable HTTP, HTTP+SSE and stdio, in both eras."""
