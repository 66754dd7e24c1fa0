"""The parts for running the official conformance suite: a fixture server, a relay and a runner."""
