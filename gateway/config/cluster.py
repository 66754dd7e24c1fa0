"""`cluster:`."""

import socket

from pydantic import Field, field_validator

from gateway.config.section import Section, written
from gateway.config.units import Address, Duration, ReplicaName

_MIN_KEY_LENGTH = 32


class Cluster(Section):
    """Only for several replicas."""

    database: str = Field(repr=False)
    """PostgreSQL, as `postgresql://user:password@host/name`."""
    redis: str | None = Field(default=None, repr=False)
    """Makes limits exact across replicas. As `redis://host:6379/0`, or `rediss://` for TLS."""
    key: str | None = Field(default=None, repr=False)
    """The same on every replica; encrypts the keys in the database. Default: one made in the state directory."""
    name: ReplicaName | None = None
    """This replica's name, which a restart keeps. Default: the machine's."""
    listen: Address | None = None
    """Where this replica listens for the others. Default: any free port at the host in `listen`."""
    advertise: str | None = None
    """The name or IP address at which the others reach it. Default: the one it listens on, or else the machine's."""
    keep_shipped: Duration = written("24h")
    """How long a replica keeps its own copy of a journal file that the database has."""

    @property
    def replica_name(self) -> str:
        return self.name or socket.gethostname()

    @field_validator("database")
    @classmethod
    def _postgresql(cls, url: str) -> str:
        if "${" not in url and not url.strip().startswith(("postgresql://", "postgres://")):
            raise ValueError("this is not a PostgreSQL address. Write it like postgresql://user:password@host/name")
        return _unambiguous(url.strip())

    @field_validator("key")
    @classmethod
    def _long_enough(cls, key: str | None) -> str | None:
        if key is not None and "${" not in key and len(key.strip()) < _MIN_KEY_LENGTH:
            raise ValueError(f"this needs at least {_MIN_KEY_LENGTH} characters. Make one with `openssl rand -hex 32`")
        return key

    @field_validator("redis")
    @classmethod
    def _redis(cls, url: str | None) -> str | None:
        url = (url or "").strip()
        if url and "${" not in url and not url.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("this is not a Redis address. Write it like redis://host:6379/0")
        return _unambiguous(url) or None


def _unambiguous(url: str) -> str:
    """A driver would take part of such a password for the host, and name it in an error."""
    credentials = url.partition("://")[2].rpartition("@")[0]
    if "${" not in url and not {*"@/?#"}.isdisjoint(credentials):
        raise ValueError("its host is not clear. Percent-encode any @ / ? or # in a password, and @ in an option")
    return url
