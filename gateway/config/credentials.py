"""How the gateway proves itself, or its caller, to a remote server."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, IPvAnyNetwork, model_validator

from gateway.config.oidc import Algorithm
from gateway.config.section import Section, written
from gateway.config.units import AnyCase, Duration, HttpUrl, Listed, LocalPath, Strings

NO_RESOURCE = "none"

_MIN_KEY_LENGTH = 32
_CLIENT = {"client_id", "client_secret", "private_key_jwt"}
_OAUTH = _CLIENT | {"issuer", "expected_issuer", "scopes", "resource", "private_networks"}
_SETTINGS_OF = {
    "client_credentials": _OAUTH,
    "token_exchange": _OAUTH | {"audience", "lock_token"},
    "shared_login": _OAUTH | {"client_metadata_url", "params"},
    "user_login": _OAUTH | {"client_metadata_url", "params", "lock_token"},
    "id_jag": _OAUTH | {"identity_provider", "lock_token"},
    "user_token": {"header", "scheme", "instructions", "lock_token"},
}


def header_name(name: str) -> str:
    if not re.fullmatch(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+", name):
        raise ValueError(f"{name!r} is not a header name. Use letters, digits and -")
    return name


def _long_key(key: str) -> str:
    if len(key) < _MIN_KEY_LENGTH and "${" not in key:
        raise ValueError(f"a key needs {_MIN_KEY_LENGTH} characters or more. Make one with `openssl rand -hex 32`")
    return key


def _one_line(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("this goes in a header, so it must be one line of ASCII. Remove the other characters")
    return text


HeaderName = Annotated[str, AfterValidator(header_name)]
HeaderText = Annotated[str, AfterValidator(_one_line)]
LongKey = Annotated[str, AfterValidator(_long_key)]
TokenKeys = Annotated[tuple[LongKey, ...], Listed]


class PrivateKeyJwt(Section):
    """A key with which the client signs its token requests, in place of a secret (RFC 7523)."""

    key: str = Field(repr=False)
    """The private key, in PEM."""
    algorithm: Algorithm = "RS256"
    """How it signs."""
    key_id: str | None = None
    """The key's `kid` at the issuer."""
    audience: str | None = None
    """The `aud` of what it signs. Default: the issuer. Some issuers want their token endpoint."""


class IdentityProvider(Section):
    """For `id_jag`: where users log in, and the gateway's client there."""

    issuer: HttpUrl
    """The company's identity provider."""
    client_id: str
    """A client registered with it."""
    client_secret: str | None = Field(default=None, repr=False)
    """That client's secret."""
    private_key_jwt: PrivateKeyJwt | None = None
    scopes: Strings = ("openid", "offline_access")
    """To ask for at the login."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        _check_one_proof(self)
        return self


class Auth(Section):
    """Where the token for a remote server comes from."""

    type: Annotated[
        Literal["client_credentials", "token_exchange", "shared_login", "user_login", "user_token", "id_jag"], AnyCase
    ]
    """The gateway's client, the caller's token exchanged, one login for all, a login or token each, or an ID-JAG."""
    issuer: HttpUrl | None = None
    """The authorization server. Needed with `client_id`. Default: the one that the server names."""
    expected_issuer: str | None = None
    """What the metadata of `issuer` calls it, if that is another name."""
    client_id: str | None = None
    """A client registered with `issuer`. Default, for a login: the gateway registers itself."""
    client_secret: str | None = Field(default=None, repr=False)
    """That client's secret."""
    private_key_jwt: PrivateKeyJwt | None = None
    identity_provider: IdentityProvider | None = None
    client_metadata_url: HttpUrl | None = None
    """A client ID metadata document that you publish, used instead of registering where the issuer takes one."""
    scopes: Strings | None = None
    """To ask for. Default: for a login, those that the server suggests; otherwise the issuer's default."""
    resource: str | None = None
    """What the token is asked for (RFC 8707), or `none` to leave that out. Default: the server's URL."""
    params: dict[str, str] = {}
    """Added to a login's authorization request. An empty value leaves that parameter out."""
    audience: str | None = None
    """For `token_exchange`: the server's name at the issuer."""
    private_networks: Annotated[tuple[IPvAnyNetwork, ...], Listed] = ()
    """Private ranges, such as `10.2.0.0/16`, to which the server's metadata may send the gateway."""
    header: HeaderName = "Authorization"
    """For `user_token`: the header that carries it."""
    scheme: HeaderText = "Bearer"
    """For `user_token`: the word before it; `""` for none."""
    instructions: str | None = None
    """For `user_token`: tells users where to get one."""
    lock_token: HeaderText | None = Field(default=None, repr=False)
    """The token that `wicket lock` uses, and nothing else does. Default: the operator's own login."""
    allow_http: bool = False
    """Whether tokens may travel unencrypted to an address that is not loopback."""

    @property
    def is_personal(self) -> bool:
        return self.type in ("token_exchange", "user_login", "user_token", "id_jag")

    @property
    def needs_a_person(self) -> bool:
        return self.type in ("shared_login", "user_login", "user_token", "id_jag")

    @property
    def uses_a_grant(self) -> bool:
        """Whether `issuer` gives tokens to the gateway's client without asking a person."""
        return self.type in ("client_credentials", "token_exchange", "id_jag")

    @property
    def has_fixed_scopes(self) -> bool:
        """Whether the server has no say in the scopes. Without a resource, it could ask for those of another API."""
        return self.uses_a_grant or self.resource == NO_RESOURCE

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if misplaced := sorted(self.model_fields_set - _SETTINGS_OF[self.type] - {"type", "allow_http"}):
            raise ValueError(f"`{misplaced[0]}` has no effect with `type: {self.type}`. Remove it")
        _check_one_proof(self)
        has_proof = self.client_secret or self.private_key_jwt
        if not self.client_id and (has_proof or self.uses_a_grant):
            raise ValueError("`client_id` is missing. Register a client with the issuer, and name it here")
        if self.type == "client_credentials" and not has_proof:
            raise ValueError("`client_credentials` needs `client_secret` or `private_key_jwt`. Add one")
        if self.type == "id_jag" and not self.identity_provider:
            raise ValueError("`id_jag` needs `identity_provider`. Add it")
        if self.resource == NO_RESOURCE and self.scopes is None and not self.uses_a_grant:
            raise ValueError("`resource: none` needs `scopes`, so that the server cannot choose whose token it gets")
        if self.expected_issuer and not self.issuer:
            raise ValueError("`expected_issuer` needs `issuer`, so that no other can go by that name. Add it")
        if self.client_id and not self.issuer:
            raise ValueError("`client_id` needs `issuer`, so that the server cannot choose who gets the secret. Add it")
        return self


def _check_one_proof(client: Auth | IdentityProvider) -> None:
    if client.client_secret and client.private_key_jwt:
        raise ValueError("a client has either `client_secret` or `private_key_jwt`. Keep one")


class CallerHeader(Section):
    """A signed JWT that tells an in-house server who is calling."""

    key: LongKey = Field(repr=False)
    """A secret shared with the server for HS256, or else a private key in PEM."""
    algorithm: Literal["HS256", "ES256", "RS256", "EdDSA"] = "HS256"
    """How it is signed."""
    name: HeaderName = "Wicket-Caller"
    """The header's name."""
    lifetime: Duration = written("60s")
    """How long each one is valid."""


class ClientTls(Section):
    """For the server and its authorization server."""

    ca: LocalPath | None = None
    """Certificates to trust beside the system's, in PEM."""
    cert: LocalPath | None = None
    """A client certificate chain, in PEM."""
    key: LocalPath | None = None
    """Its private key, in PEM, without a passphrase. Default: it is in `cert`."""

    @property
    def files(self) -> list[LocalPath]:
        return [path for path in (self.ca, self.cert, self.key) if path]

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.key and not self.cert:
            raise ValueError("`key` needs `cert`. Add the certificate")
        return self
