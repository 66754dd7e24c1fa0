"""`wicket demo`, and the servers that it runs."""
