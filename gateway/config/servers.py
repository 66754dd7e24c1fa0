"""`servers:`."""

import re
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import Field, PositiveInt, field_validator, model_validator

from gateway.config.credentials import Auth, CallerHeader, ClientTls, header_name
from gateway.config.guards import Rule, Throttle
from gateway.config.overrides import ToolSettings
from gateway.config.section import Filter, ToolClass, written
from gateway.config.supply import NpmPackage, PypiPackage, Sandbox, Spec, check_constraints
from gateway.config.units import (
    AnyCase,
    Duration,
    HostPort,
    HttpUrl,
    LocalPath,
    Name,
    ReplicaName,
    Strings,
)

# A host's credentials, and the headers that belong to one leg of HTTP, to MCP or to the gateway.
_NEVER_FORWARDED = re.compile(
    r"authorization|(set-)?cookie2?|connection|keep-alive|te|trailers?|transfer-encoding|upgrade|http2-settings|expect"
    r"|host|origin|user-agent|accept(-encoding)?|(if-)?range|last-event-id|(content|mcp|proxy|wicket)-.*"
)
_REMOTE_ONLY = ("headers", "forward_headers", "auth", "caller_header", "tls", "proxy")
_NOT_FOR = {
    "npm": _REMOTE_ONLY,
    "pypi": _REMOTE_ONLY,
    "command": (*_REMOTE_ONLY, "bin", "constraints", "install_scripts"),
    "url": ("args", "env", "cwd", "sandbox", "bin", "constraints", "install_scripts", "replica"),
}


class Server(Throttle, Filter):
    """Its rate and concurrency count every caller's calls together."""

    npm: NpmPackage | None = None
    """A package to install and run, such as `@scope/name@1.2.3`."""
    pypi: PypiPackage | None = None
    """A package to install and run, such as `name==1.2.3`."""
    bin: str | None = None
    """Which of the package's programs to run, if it has several."""
    constraints: Strings = ()
    """Ranges that the package's dependencies are held to, such as `mcp<2` for `pypi` or `zod@^3` for `npm`."""
    install_scripts: bool = False
    """Whether installing may run the packages' own code: npm scripts, or building a Python package from source."""
    sandbox: Sandbox | None = None
    command: Annotated[str, Field(min_length=1)] | None = None
    """A program to run, spoken to over stdio."""
    args: tuple[str, ...] = ()
    """The program's arguments."""
    env: dict[str, str] = {}
    """Added to a minimal environment; the gateway's own is not inherited."""
    cwd: LocalPath | None = None
    """Where the program runs. Default: a folder of its own if it is a package that names no relative path; else
    the configuration's."""
    url: HttpUrl | None = None
    """A remote server's endpoint."""
    headers: dict[str, str] = {}
    """Sent with each request to `url`."""
    forward_headers: Strings = ()
    """Headers of a host to pass on, such as `X-Tenant`. A value in `headers` serves when the host sends none."""
    auth: Auth | None = None
    caller_header: CallerHeader | None = None
    tls: ClientTls | None = None
    proxy: HttpUrl | None = None
    """For the server and its authorization server. Default: as `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say."""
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
    recipe: str = "auto"
    """The recipe that adds to these settings: `auto` for the one that matches the server, `none`, or a name."""
    classify: dict[str, Annotated[ToolClass, AnyCase]] = {}
    """Classes by tool name or glob, overriding the server's annotations."""
    prompts: Filter = Filter()
    """`allow` and `deny` lists for prompts."""
    skills: Filter = Filter()
    """`allow` and `deny` lists for skills, by name or URI."""
    resources: Filter = Filter()
    """`allow` and `deny` lists for resource URIs."""
    rules: tuple[Rule, ...] = ()
    tools: dict[str, ToolSettings] = {}
    audit_args: Strings = ()
    """Names or globs of arguments whose values are recorded."""

    timeout: Duration = written("55s")
    """For one call, less time spent waiting for a person. Progress does not extend it. Many hosts give up at 60 s."""
    start_timeout: Duration = written("60s")
    """For starting or connecting, and the first listing."""
    isolation: Annotated[Literal["caller", "session", "shared"], AnyCase] = "caller"
    """Who shares a process or session."""
    concurrent_writes: PositiveInt = 1
    """For a stdio server: how many calls that are not reads may run at once."""
    replica: ReplicaName | None = None
    """In a cluster: the one replica that runs this program, as it keeps files; or `any`."""
    on_drift: Annotated[Literal["withhold", "accept"], AnyCase] = "withhold"
    """`accept` follows the server live, unreviewed."""

    elicitation: bool = True
    """Whether it may put questions to the user."""
    sampling: bool = False
    """Whether it may use the host's model."""
    roots: Literal["none", "host"] | tuple[str, ...] = "none"
    """`none`, the host's own, or a fixed list of folders or `file://` URIs."""

    @property
    def source(self) -> str:
        return next(source for source in _NOT_FOR if getattr(self, source) is not None)

    @property
    def is_personal(self) -> bool:
        """Whether the server can tell one caller from another."""
        return bool(self.caller_header or self.forward_headers) or (self.auth is not None and self.auth.is_personal)

    @property
    def names_caller_dir(self) -> bool:
        granted = (*self.sandbox.read, *self.sandbox.write) if self.sandbox else ()
        return "${caller_dir}" in " ".join([*self.args, *self.env.values(), *granted])

    def forwarded_of(self, headers: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        """Those of a host's headers that this server is sent."""
        return headers and tuple(pair for pair in headers if pair[0] in self.forward_headers)

    @property
    def held_to(self) -> str | None:
        return None if self.replica == "any" else self.replica

    def settings_for(self, tool: str) -> list[ToolSettings]:
        """Its exact name comes before any glob."""
        globs = [glob for glob in self.tools if fnmatchcase(tool.lower(), glob.lower())]
        return [self.tools[glob] for glob in sorted(globs, key=lambda glob: glob.lower() != tool.lower())]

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
        # These tell a host when not to ask its user. They restrict nothing, so nothing is lost without them.
        return {key: value for key, value in entry.items() if key not in ("autoApprove", "alwaysAllow")}

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            header_name(name)
            if re.search(r"[\x00-\x1f\x7f]", value):
                raise ValueError(f"the value of {name} holds a line break or control character. Remove it")
        return headers

    @field_validator("forward_headers")
    @classmethod
    def _forwardable_headers(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in map(header_name, names):
            if "*" in name:
                raise ValueError(f"{name} is a pattern. Name each header in full")
            # Some web servers read an underscore as a hyphen.
            if _NEVER_FORWARDED.fullmatch(name.lower().replace("_", "-")):
                raise ValueError(f"{name} is meant for the gateway alone, and is never forwarded. Remove it")
        return tuple(name.lower() for name in names)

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
        sources = [source for source in _NOT_FOR if getattr(self, source) is not None]
        if len(sources) != 1:
            raise ValueError("a server needs exactly one of `npm`, `pypi`, `command` and `url`")
        source = sources[0]
        if misplaced := [name for name in _NOT_FOR[source] if getattr(self, name)]:
            raise ValueError(f"`{misplaced[0]}` has no effect on a `{source}` server. Remove it")
        if package := Spec.of(self):
            check_constraints(package, self.constraints)
        if self.enabled and self.transport == "sse" and (source != "url" or self.era == "stateless"):
            raise ValueError("`transport: sse` is only for a `url` server of the session era. Remove it")
        if self.isolation == "shared" and self.roots == "host":
            raise ValueError("`roots: host` would give one host's roots to every caller. Remove `isolation: shared`")
        if self.isolation == "shared" and self.names_caller_dir:
            raise ValueError("a shared server has no ${caller_dir}. Use ${server_dir}, or remove `isolation: shared`")
        return self

    @model_validator(mode="after")
    def _credentials_fit(self) -> Self:
        if self.is_personal and self.isolation == "shared":
            raise ValueError(
                "callers whom the server tells apart cannot share a connection. Remove `isolation: shared`"
            )
        if self.is_personal and self.on_drift == "accept":
            raise ValueError("`on_drift: accept` would show everyone what the server tells one caller. Remove it")
        own = [
            name.lower()
            for name in (self.auth and self.auth.header, self.caller_header and self.caller_header.name)
            if name
        ]
        if taken := [name for name in own if name in self.forward_headers]:
            raise ValueError(f"the gateway sets the header {taken[0]} itself. Remove it from `forward_headers`")
        if twice := [name for name in own if [*own, *map(str.lower, self.headers)].count(name) > 1]:
            raise ValueError(f"the header {twice[0]} is set by two of `headers`, `auth` and `caller_header`. Keep one")
        if self.auth and not self.auth.allow_http:
            for url in (urlsplit(address) for address in (self.url, self.auth.issuer) if address):
                if url.scheme == "http" and not HostPort(url.hostname or "", 0).is_loopback:
                    raise ValueError("tokens would travel unencrypted. Use https, or set `auth.allow_http: true`")
        return self
