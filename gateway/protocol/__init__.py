"""JSON-RPC, framing and translation between protocol eras. No I/O."""
