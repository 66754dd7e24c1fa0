"""Which proxy the gateway's own requests go through, whichever library sends them."""
