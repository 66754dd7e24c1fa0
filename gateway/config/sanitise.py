"""`sanitise:`."""

from gateway.config.section import Section


class Sanitise(Section):
    secrets: bool = True
    """The secrets in this configuration."""
