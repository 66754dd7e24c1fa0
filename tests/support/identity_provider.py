"""A real OpenID provider, and tokens signed with its keys for what it would never issue itself."""

import json
import subprocess
import time

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.gateway import eventually
from tests.support.servers import NODE_MODULES, ROOT, need, program


class IdentityProvider:
    def __init__(self, folder):
        need(not (NODE_MODULES / "oidc-provider").exists() and "run `npm ci --prefix tests/node`")
        self.folder, self.port, self.keys = folder, 0, {}
        folder.mkdir()
        self.add_key("first")
        self.start()

    def add_key(self, name):
        self.keys[name] = rsa.generate_private_key(65537, 2048)

    def start(self):
        keys = [
            {**jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True), "kid": name} for name, key in self.keys.items()
        ]
        for key in keys:
            del key["key_ops"]
        (self.folder / "keys.json").write_text(json.dumps({"keys": keys}))
        command = [program("node"), ROOT / "tests/node/provider.js", self.folder / "keys.json", str(self.port)]
        with (self.folder / "out.log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        self.issuer = eventually(lambda: [line for line in self.said if line.startswith("http://")])[0]
        self.port = httpx2.URL(self.issuer).port

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def said(self):
        return (self.folder / "out.log").read_text().splitlines()

    def register(self, redirect_uri, **metadata):
        grants = ["authorization_code", "refresh_token"]
        client = {
            "redirect_uris": [redirect_uri],
            "token_endpoint_auth_method": "none",
            "grant_types": grants,
            **metadata,
        }
        return httpx2.post(f"{self.issuer}/reg", json=client, trust_env=False).raise_for_status().json()

    def token(self, subject, *groups, key="first", algorithm="RS256", signed_by=None, **claims):
        claims = {
            "iss": self.issuer,
            "aud": "wicket",
            "sub": subject,
            "exp": time.time() + 600,
            "realm": {"groups": groups},
            **claims,
        }
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, self.keys[key] if signed_by is None else signed_by, algorithm, {"kid": key})


def browser_of(user):
    return httpx2.Client(cookies={"user": user}, follow_redirects=True, trust_env=False, timeout=30)
