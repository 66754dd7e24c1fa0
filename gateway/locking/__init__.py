"""Making the lock: asking the servers, describing what changed, and taking what a person accepts."""
