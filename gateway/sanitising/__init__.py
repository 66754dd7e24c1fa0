"""Keeping secrets and hidden instructions out of what goes to a host. No I/O."""
