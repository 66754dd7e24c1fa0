"""Targets for coverage-guided fuzzing. Each takes bytes, and asserts what must hold for any."""
