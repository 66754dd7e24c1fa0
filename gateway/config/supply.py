"""Where a server's code comes from, and what it may touch."""

from pydantic import PositiveInt

from gateway.config.section import Section
from gateway.config.units import Size, Strings

NpmPackage = str
PypiPackage = str


class Sandbox(Section):
    read: Strings = ()
    """Paths that it may read."""
    write: Strings = ()
    """Paths that it may read and change."""
    network: bool = False
    """Whether it has a network."""
    memory: Size | None = None
    processes: PositiveInt | None = None
