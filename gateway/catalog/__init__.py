"""The lock, the names under which its entries are exposed, and drift from it."""
