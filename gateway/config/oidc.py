"""`oidc:`."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from gateway.config.people import Role
from gateway.config.section import Section
from gateway.config.units import LOOPBACK_NAMES, AnyCase, HttpUrl, Listed, LocalPath, Strings

# Only those with a public key: with a shared one, whoever can check a token can make one.
Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


class Issuer(Section):
    """One identity provider, or a list of them."""

    issuer: HttpUrl
    """Exactly as in its tokens' `iss`."""
    audience: Annotated[Strings, Field(min_length=1)]
    """A token's `aud` must hold one of these. Usually the gateway's address, ending in `/mcp`."""
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")] | None = None
    """Its callers are named `NAME:SUBJECT`. Default: the issuer's host name."""
    subject: str = "sub"
    """The claim that identifies a caller. It must be one that users cannot choose."""
    claim: str = "groups"
    """The claim that `personas` and `roles` look at. Dots reach into nested claims."""
    personas: dict[str, str] = {}
    """Personas by the claim's values, in which `*` matches anything."""
    roles: dict[str, Annotated[tuple[Annotated[Role, AnyCase], ...], Listed]] = {}
    """Roles by the claim's values."""
    algorithms: Annotated[tuple[Algorithm, ...], Listed] = ("RS256", "PS256", "ES256", "EdDSA")
    """What its tokens may be signed with."""
    allow_id_tokens: bool = False
    """Whether an ID token passes as an access token, for a provider that has no other JWT to give."""
    scopes: Strings = ()
    """What hosts are told to ask it for. Scopes decide access only with `claim: scope`."""
    advertise: bool = True
    """Whether hosts are sent to it to sign in. Turn it off for an issuer of workloads' tokens."""
    host_client_id: str | None = None
    """A public client for hosts, where they cannot register themselves. `wicket connect` prints it."""
    client_id: str | None = None
    """With this, the dashboard signs in through it."""
    client_secret: str | None = Field(default=None, repr=False)
    """For a confidential dashboard client."""
    params: dict[str, str] = {}
    """Added to the dashboard's authorization request. An empty value leaves that parameter out."""
    ca: LocalPath | None = None
    """Certificates to trust for it, in PEM, in place of the system's."""

    @property
    def label(self) -> str:
        return self.name or (urlsplit(self.issuer).hostname or "").replace(":", "-")

    @property
    def grants_by_scope(self) -> bool:
        return self.claim in ("scope", "scp")

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if "${" not in self.issuer and not is_private_channel(self.issuer):
            raise ValueError("`issuer` must be https, or anyone on the network could supply its keys")
        if self.label == "local":
            raise ValueError("`local:` names callers on the command line. Choose another `name`")
        return self


def is_private_channel(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in LOOPBACK_NAMES)
