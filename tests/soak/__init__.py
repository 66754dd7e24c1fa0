"""A long mix of calls and mishaps against a real gateway, and checks that it leaves nothing behind."""
