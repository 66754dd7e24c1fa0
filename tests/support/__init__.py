"""What tests are made of: a real gateway process, hosts for it, and servers behind it."""
