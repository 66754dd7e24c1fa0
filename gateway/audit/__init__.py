"""The audit journal: writing it, reading it and verifying it."""
