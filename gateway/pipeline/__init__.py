"""The way of a request: resolve, decide, record, forward, record."""
