"""What the gateway presents to a remote server, for itself or for each caller."""
