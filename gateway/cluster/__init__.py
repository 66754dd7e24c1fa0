"""Several replicas as one gateway: who is alive, whose home each is, and passing requests between them."""
