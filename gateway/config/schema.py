"""What `wicket.yaml` may hold."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import Field, PositiveInt, field_validator

from gateway.config.cluster import Cluster
from gateway.config.credentials import TokenKeys
from gateway.config.expectations import Expectation
from gateway.config.guards import Approvals, Hook, Webhook
from gateway.config.oidc import Issuer
from gateway.config.people import MIN_KEY_LENGTH, KeyHolder, Persona
from gateway.config.sanitise import Sanitise
from gateway.config.section import Section, written
from gateway.config.servers import Server
from gateway.config.units import (
    Address,
    CallerName,
    Duration,
    HttpUrl,
    LocalPath,
    Name,
    Size,
    Strings,
)


class Tls(Section):
    cert: LocalPath
    """The certificate chain, in PEM."""
    key: LocalPath
    """Its private key, in PEM, without a passphrase."""


class Audit(Section):
    key: Annotated[str, Field(min_length=MIN_KEY_LENGTH)] | None = Field(default=None, repr=False)
    """Keys the hash chain. Default: a key made in the state directory."""
    file_size: Size = written("128MiB")
    """A new journal file starts when one reaches this."""
    compress_after: Duration | None = written("1h")
    """A closed file is compressed once its last record is this old. `null` leaves files as they are."""
    retention: Duration | None = None
    """A file is deleted once its last record is this old. Default: nothing is deleted."""
    forward: list[Literal["stdout", "otlp"]] = []
    """Where `wicket serve` also sends each record. The standard `OTEL_*` variables configure `otlp`."""


class Metrics(Section):
    listen: Address | None = None
    """A second listener that serves `/metrics` without a key, for scraping."""


class Limits(Section):
    request_size: Size = written("9MiB")
    """Of one message from a host. A line of 10 MiB ends a stdio server that uses the TypeScript SDK."""
    reply_size: Size = written("64MiB")
    """Of one message from a server."""
    name_length: Annotated[int, Field(ge=20, le=128)] = 50
    """Of an exposed name. 50 leaves room for a host's own prefix within 64."""
    requests_per_caller: PositiveInt = 4096
    """In flight at once."""
    sessions: PositiveInt = 50_000
    """Host sessions. At the limit, the longest idle makes room."""
    sessions_per_caller: PositiveInt = 10_000
    """The same, for each caller."""
    session_idle: Duration = written("24h")
    """A session that is unused this long is ended."""
    connections: PositiveInt = 256
    """Upstream processes and sessions."""
    connections_per_caller: PositiveInt = 32
    """The same, for each caller."""
    connection_idle: Duration = written("15m")
    """A connection that is unused this long is closed."""
    health_interval: Duration = written("30s")
    """How often an idle connection is checked."""
    refresh_interval: Duration = written("5m")
    """How often an open connection is compared with the lock again."""
    listing: Duration = written("4s")
    """How long a resource listing waits for a server. Hosts are told when a late one has answered."""
    answer: Duration = written("10m")
    """How long a person may take to answer a server's question."""
    silence: Duration = written("50s")
    """Within this, a slow reply becomes an event stream and is kept alive. Keep it under your proxy's idle time-out."""
    drain: Duration = written("25s")
    """How long calls in flight get to finish at shutdown."""


class Config(Section):
    listen: Address = written("127.0.0.1:8300")
    """The address to serve on."""
    state_dir: LocalPath = written(".wicket")
    """Where the journal, keys and servers' folders are kept."""
    package_dir: LocalPath | None = None
    """Where `npm` and `pypi` servers are installed. Default: in the state directory."""
    public_url: HttpUrl | None = None
    """Where hosts and browsers reach the gateway, if not at `listen`, such as `https://mcp.example.com`."""
    tls: Tls | None = None
    allowed_hosts: Strings = ()
    """Names by which hosts reach the gateway, beside localhost, IP addresses and the name in `listen`."""
    ignore_args: Strings = ()
    """Arguments that a host adds to every call, such as `toolCallId`. Each is removed unless the tool has it."""
    allowed_origins: Strings = ()
    """Web pages that may call the gateway, such as `https://app.example.com`."""
    servers: dict[Name, Server] = {}
    personas: dict[Name, Persona] = {}
    callers: dict[CallerName, KeyHolder] = {}
    oidc: tuple[Issuer, ...] = ()
    token_keys: TokenKeys = Field(default=(), repr=False)
    """Encrypt stored upstream tokens: the first writes, and all read. Default: a key made in the state directory."""
    sanitise: Sanitise = Sanitise()
    approvals: Approvals = Approvals()
    webhooks: tuple[Webhook, ...] = ()
    hooks: tuple[Hook, ...] = ()
    tests: tuple[Expectation, ...] = ()
    audit: Audit = Audit()
    metrics: Metrics = Metrics()
    limits: Limits = Limits()
    cluster: Cluster | None = None

    @field_validator("public_url")
    @classmethod
    def _origin_alone(cls, url: str | None) -> str | None:
        url = url and url.rstrip("/").removesuffix("/mcp")
        if url and "${" not in url and urlsplit(url).path:
            raise ValueError("the gateway cannot be served under a path. Give it a host name of its own")
        return url

    @field_validator("oidc")
    @classmethod
    def _distinct(cls, issuers: tuple[Issuer, ...]) -> tuple[Issuer, ...]:
        if len({issuer.issuer for issuer in issuers}) < len(issuers):
            raise ValueError("an issuer is listed twice. Keep one")
        if len({issuer.label for issuer in issuers}) < len(issuers):
            raise ValueError("two issuers would give their callers the same names. Give each its own `name`")
        return issuers

    @property
    def public_origin(self) -> str | None:
        """An audience that is the gateway's address says it too."""
        addresses = (
            name for issuer in self.oidc for name in issuer.audience if re.fullmatch(r"https?://[^/]+/mcp", name)
        )
        return self.public_url or next(addresses, "").removesuffix("/mcp") or None

    @property
    def enabled_servers(self) -> dict[str, Server]:
        return {name: server for name, server in self.servers.items() if server.enabled}

    def prefix_of(self, server: str) -> str:
        prefix = self.servers[server].prefix
        return server if prefix is None else prefix
