"""The configuration file: its schema, and loading it with located errors."""
