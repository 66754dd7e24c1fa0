"""Facing servers: transports, era detection and supervision."""
