"""The `http` section: who may call `opsgate serve --http`, and within which limits."""

import re

from pydantic import Field, SecretStr, field_validator

from opsgate.model.settings import LocalPath, Names, Settings
from opsgate.safety.policy import LOCAL, Approver, Caller, Policy

SHORTEST_TOKEN = 16
MAKE_A_TOKEN = "openssl rand -hex 32"


class Token(Settings):
    name: str = Field(description="Who holds it. Jobs, approvals, undos and audit rows go by this name")
    token: SecretStr = Field(description=f"The bearer token, of at least {SHORTEST_TOKEN} characters")
    policy: Policy | None = Field(None, description="Applies on top of the main policy; the stricter answer wins")
    tools: Names | None = Field(None, description="The listed tools that it may use, as globs. Default: all")
    approvals: Approver = Field("client", description="owner: its holder's own yes does not count")

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if name.lower() == LOCAL.name:
            raise ValueError(f"{LOCAL.name} stands for the user at this machine; choose another name")
        if not re.fullmatch(r"[\w.@-]{1,64}", name):
            raise ValueError("use up to 64 letters, digits and . _ - @")
        return name

    @field_validator("token")
    @classmethod
    def _is_strong(cls, token: SecretStr) -> SecretStr:
        value = token.get_secret_value().strip()
        if len(value) < SHORTEST_TOKEN:
            raise ValueError(f"needs at least {SHORTEST_TOKEN} characters; make one with `{MAKE_A_TOKEN}`")
        if not re.fullmatch("[!-~]+", value):
            raise ValueError(f"must be ASCII with no spaces and no `Bearer`; make one with `{MAKE_A_TOKEN}`")
        return SecretStr(value)

    @property
    def caller(self) -> Caller:
        return Caller(self.name, self.policy, self.tools, self.approvals)


class Tls(Settings):
    certificate: LocalPath = Field(description="A PEM file: the certificate, then its chain")
    key: LocalPath = Field(description="A PEM file: its private key, with no passphrase")


class Http(Settings):
    tokens: list[Token] = Field(default_factory=list, description="Who may call. HTTP needs at least one")
    allowed_hosts: Names = Field(
        default_factory=list, description="Names that clients reach the gateway by, beside localhost and its address"
    )
    allowed_origins: Names = Field(
        default_factory=list, description="Web pages that may call it, such as https://chat.example.com"
    )
    tls: Tls | None = Field(None, description="Serve HTTPS. Leave it out behind a proxy that does")
    max_body_bytes: int = Field(16 * 2**20, ge=1000, description="The largest request")
    requests_per_minute: int = Field(6000, ge=1, description="For each token. A minute's worth may come at once")

    @field_validator("tokens")
    @classmethod
    def _are_distinct(cls, tokens: list[Token]) -> list[Token]:
        for number, token in enumerate(tokens):
            for earlier in tokens[:number]:
                if earlier.name == token.name:
                    raise ValueError(f"two tokens are named {token.name}; give each its own name")
                if earlier.token == token.token:
                    raise ValueError(f"{earlier.name} and {token.name} have the same token; make one for each")
        return tokens

    @field_validator("allowed_hosts")
    @classmethod
    def _are_hosts(cls, hosts: list[str]) -> list[str]:
        for host in hosts:
            if not re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d+)?", host):
                raise ValueError(f"{host!r} is not NAME or NAME:PORT; leave out the scheme, path and wildcards")
        return [host.lower() for host in hosts]

    @field_validator("allowed_origins")
    @classmethod
    def _are_origins(cls, origins: list[str]) -> list[str]:
        for origin in origins:
            if not re.fullmatch(r"[\w+.-]+://[^/*\s]+/?", origin):
                raise ValueError(f"{origin!r} is not SCHEME://NAME or SCHEME://NAME:PORT")
        return [origin.lower().removesuffix("/") for origin in origins]
