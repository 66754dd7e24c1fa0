"""What `wicket.yaml` may hold."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

from gateway.config.units import (
    Address,
    AnyCase,
    CallerName,
    Duration,
    Listed,
    LocalPath,
    Name,
    Size,
    Strings,
)

ToolClass = Literal["read", "write", "destructive"]
Role = Literal["auditor", "approver"]

MIN_KEY_LENGTH = 16


def written(default: str) -> Any:
    """A default as an operator would write it, which is how the reference shows it."""
    return Field(default=default, validate_default=True)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Filter(Section):
    allow: Strings | None = None
    """Globs. When given, nothing else is allowed."""
    deny: Strings = ()
    """Globs. Deny wins over allow."""


class Server(Filter):
    command: Annotated[str, Field(min_length=1)] | None = None
    """A program to run, spoken to over stdio."""
    args: tuple[str, ...] = ()
    """The program's arguments."""
    env: dict[str, str] = {}
    """Added to a minimal environment; the gateway's own is not inherited."""
    cwd: LocalPath | None = None
    """Where the program runs. Default: the configuration's folder."""
    url: str | None = None
    """A remote server's endpoint."""
    headers: dict[str, str] = {}
    """Sent with each request to `url`."""
    transport: Annotated[Literal["auto", "http", "sse"], AnyCase] = "auto"
    """For `url`: streamable HTTP, or the older HTTP+SSE."""
    era: Annotated[Literal["auto", "session", "stateless"], AnyCase] = "auto"
    """Holds the server to one protocol era."""

    enabled: bool = True
    """A server that is switched off keeps its place in the lock."""
    owner: str | None = None
    """Named in outage messages."""
    version: str | None = None
    """The versions that the server may report: one, or a range such as `>=2.1,<3`."""
    prefix: Name | Literal[""] | None = None
    """Put before its names. Default: the server's key; `""` for none."""
    classify: dict[str, Annotated[ToolClass, AnyCase]] = {}
    """Classes by tool name or glob, overriding the server's annotations."""
    prompts: Filter = Filter()
    """`allow` and `deny` lists for prompts."""
    resources: Filter = Filter()
    """`allow` and `deny` lists for resource URIs."""
    audit_args: Strings = ()
    """Arguments whose values are recorded."""

    timeout: Duration = written("60s")
    """For one call, leaving out time spent waiting for a person."""
    start_timeout: Duration = written("60s")
    """For starting or connecting, and the first listing."""
    isolation: Annotated[Literal["caller", "session", "shared"], AnyCase] = "caller"
    """Who shares a process or session."""
    concurrent_writes: PositiveInt = 1
    """For a stdio server: how many calls that are not reads may run at once."""
    on_drift: Annotated[Literal["withhold", "accept"], AnyCase] = "withhold"
    """`accept` follows the server live, unreviewed."""

    elicitation: bool = True
    """Whether it may put questions to the user."""
    sampling: bool = False
    """Whether it may use the host's model."""
    roots: Literal["none", "host"] | tuple[str, ...] = "none"
    """`none`, the host's own, or a fixed list of folders or `file://` URIs."""

    @model_validator(mode="before")
    @classmethod
    def _from_host_file(cls, entry: Any) -> Any:
        """Reads the two fields that hosts' files spell differently."""
        if not isinstance(entry, dict):
            return entry
        entry = dict(entry)
        kind = str(entry.get("type", "")).lower().replace("-", "")
        if kind in ("stdio", "http", "streamablehttp", "sse"):
            del entry["type"]
            if kind == "sse":
                entry.setdefault("transport", "sse")
        if (disabled := str(entry.get("disabled")).lower()) in ("true", "false"):
            del entry["disabled"]
            if disabled == "true":
                entry["enabled"] = False
        return entry

    @field_validator("url")
    @classmethod
    def _http_url(cls, url: str | None) -> str | None:
        if url is not None and "${" not in url:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("this is not an HTTP address. Write it like https://example.com/mcp")
        return url

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
                raise ValueError(f"{name!r} is not a header name. Use letters, digits and -")
            if re.search(r"[\x00-\x1f\x7f]", value):
                raise ValueError(f"the value of {name} holds a line break or control character. Remove it")
        return headers

    @field_validator("version")
    @classmethod
    def _version_range(cls, version: str | None) -> str | None:
        if version and version[0] in "<>=!~^":
            try:
                SpecifierSet(version)
            except InvalidSpecifier:
                raise ValueError(f'{version!r} is not a version range. Write it like ">=2.1,<3"') from None
        return version

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("a server needs exactly one of `command` and `url`")
        source, foreign = ("url", ("args", "env", "cwd")) if self.url else ("command", ("headers",))
        if misplaced := [name for name in foreign if getattr(self, name)]:
            raise ValueError(f"`{misplaced[0]}` has no effect on a `{source}` server. Remove it")
        if self.isolation == "shared" and self.roots == "host":
            raise ValueError("`roots: host` would give one host's roots to every caller. Remove `isolation: shared`")
        if self.isolation == "shared" and "${caller_dir}" in " ".join([*self.args, *self.env.values()]):
            raise ValueError("a shared server has no ${caller_dir}. Use ${server_dir}, or remove `isolation: shared`")
        return self


class Persona(Filter):
    access: Annotated[ToolClass, AnyCase] = "read"
    """The highest class of tool that it may call."""
    servers: Strings | None = None
    """Default: all."""
    prompts: Filter = Filter()
    """`allow` and `deny` lists for prompts."""
    resources: Filter = Filter()
    """`allow` and `deny` lists for resource URIs."""


class KeyHolder(Section):
    persona: str
    """The name of one of `personas`."""
    key: str | None = Field(default=None, repr=False)
    """The key itself, best given as a variable."""
    key_sha256: Annotated[str | None, AnyCase] = None
    """As written by `wicket key`."""
    roles: Annotated[tuple[Annotated[Role, AnyCase], ...], Listed] = ()
    """What they may do beside calling."""

    @model_validator(mode="after")
    def _one_good_key(self) -> Self:
        if (self.key is None) == (self.key_sha256 is None):
            raise ValueError("a caller needs exactly one of `key` and `key_sha256`. `wicket key` makes one")
        if self.key is not None and "${" not in self.key and not re.fullmatch(rf"[!-~]{{{MIN_KEY_LENGTH},}}", self.key):
            raise ValueError(f"a key needs {MIN_KEY_LENGTH} or more visible ASCII characters. `wicket key` makes one")
        if self.key_sha256 is not None and not re.fullmatch(r"[0-9a-f]{64}|\$\{.*", self.key_sha256):
            raise ValueError("`key_sha256` must be 64 hexadecimal digits. `wicket key` writes it for you")
        return self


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


class Metrics(Section):
    listen: Address | None = None
    """A second listener that serves `/metrics` without a key, for scraping."""


class Limits(Section):
    request_size: Size = written("16MiB")
    """Of one message from a host."""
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
    drain: Duration = written("25s")
    """How long calls in flight get to finish at shutdown."""


class Config(Section):
    listen: Address = written("127.0.0.1:8300")
    """The address to serve on."""
    state_dir: LocalPath = written(".wicket")
    """Where the journal, keys and servers' folders are kept."""
    tls: Tls | None = None
    allowed_hosts: Strings = ()
    """Names by which hosts reach the gateway, beside localhost, IP addresses and the name in `listen`."""
    allowed_origins: Strings = ()
    """Web pages that may call the gateway, such as `https://app.example.com`."""
    servers: dict[Name, Server] = {}
    personas: dict[Name, Persona] = {}
    callers: dict[CallerName, KeyHolder] = {}
    audit: Audit = Audit()
    metrics: Metrics = Metrics()
    limits: Limits = Limits()

    @property
    def enabled_servers(self) -> dict[str, Server]:
        return {name: server for name, server in self.servers.items() if server.enabled}

    def prefix_of(self, server: str) -> str:
        prefix = self.servers[server].prefix
        return server if prefix is None else prefix
