"""Authorization servers on loopback, with the metadata and the habits that each vendor documents.

Each also serves an MCP server at `/mcp`, which takes only the access tokens that it issued.
"""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

KEY = rsa.generate_private_key(65537, 2048)
ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        vendor, parts = self.server, urlsplit(self.path)
        if parts.path == vendor.authorization_path:
            query = dict(parse_qsl(parts.query))
            return self.answer(302, None, Location=f"{query['redirect_uri']}?{urlencode(vendor.authorize(query))}")
        document = vendor.documents().get(parts.path)
        return self.answer(200 if document else 404, document)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/token":
            answer = self.server.grant(dict(parse_qsl(body)))
            return self.answer(400 if "error" in answer else 200, answer)
        if self.headers.get("Authorization", "").removeprefix("Bearer ") not in self.server.issued:
            return self.answer(401, None, **{"WWW-Authenticate": "Bearer"})
        request = json.loads(body)
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "vendor", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "hello", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "hello"}]},
        }.get(request["method"], {})
        if "id" not in request:
            return self.answer(202, None)
        return self.answer(200, {"jsonrpc": "2.0", "id": request["id"], "result": result})

    def answer(self, status, body, **headers):
        content = json.dumps(body).encode() if body else b""
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class Vendor(ThreadingHTTPServer):
    """One that follows the standards. `asked` and `forms` hold its authorization and token requests."""

    issuer_path, authorization_path = "/realms/acme", "/authorize"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.issuer = self.calls_itself = self.url + self.issuer_path
        self.metadata = {"code_challenge_methods_supported": ["S256"], "scopes_supported": ["openid", "offline_access"]}
        self.asked, self.forms, self.issued = [], [], set()
        self.response, self.refusal, self.id_token_seconds = {}, None, 600
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def documents(self):
        metadata = self.metadata | {
            "issuer": self.calls_itself,
            "authorization_endpoint": self.url + self.authorization_path,
            "token_endpoint": f"{self.url}/token",
            "jwks_uri": f"{self.url}/keys",
            "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt"],
        }
        resource = {"resource": f"{self.url}/mcp", "authorization_servers": [self.issuer], "scopes_supported": ["mcp"]}
        return {
            f"{self.issuer_path}/.well-known/openid-configuration": metadata,
            "/.well-known/oauth-protected-resource/mcp": resource,
            "/keys": {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)]},
        }

    def sign(self, **claims):
        usual = {"iss": self.issuer, "aud": "app", "sub": "ann", "exp": time.time() + 600, "jti": secrets.token_hex()}
        return jwt.encode(usual | claims, KEY, "RS256")

    def authorize(self, query):
        self.asked.append(query)
        return {"state": query["state"], "code": len(self.asked) - 1, **self.response}

    def grant(self, form):
        self.forms.append(form)
        if self.refusal:
            return {"error": self.refusal}
        if form.get("requested_token_type") == ID_JAG:
            return {"access_token": "the-id-jag", "issued_token_type": ID_JAG, "token_type": "N_A"}
        self.issued.add(token := self.sign(scp="mcp", groups=["platform"]))
        tokens = {"access_token": token, "id_token": self.sign(exp=time.time() + self.id_token_seconds)}
        if form["grant_type"] != "authorization_code":
            return tokens
        query, digest = self.asked[int(form["code"])], hashlib.sha256(form["code_verifier"].encode()).digest()
        if query["code_challenge"] != base64.urlsafe_b64encode(digest).decode().rstrip("="):
            return {"error": "invalid_grant"}
        return tokens | ({"refresh_token": "lasting"} if self.is_offline(query) else {})

    def is_offline(self, query):
        return "offline_access" in query["scope"] and query.get("prompt") == "consent"


class Entra(Vendor):
    """Its user is no administrator. With `takes_resource` off, its scopes belong to another URI than the server's."""

    issuer_path, authorization_path = "/tenant/v2.0", "/tenant/oauth2/v2.0/authorize"
    takes_resource = True

    def __init__(self):
        super().__init__()
        del self.metadata["code_challenge_methods_supported"]

    def authorize(self, query):
        refused = query.get("prompt") == "consent" or ("resource" in query and not self.takes_resource)
        return super().authorize(query) | ({"error": "invalid_request"} if refused else {})

    def grant(self, form):
        return {"error": "invalid_target"} if "resource" in form and not self.takes_resource else super().grant(form)

    def is_offline(self, query):
        return "offline_access" in query["scope"]


class MultiTenantEntra(Entra):
    issuer_path, authorization_path = "/organizations/v2.0", "/organizations/oauth2/v2.0/authorize"

    def __init__(self):
        super().__init__()
        self.calls_itself, self.response = self.url + "/{tenantid}/v2.0", {"iss": f"{self.url}/tenant/v2.0"}


class Google(Vendor):
    """Its user has consented before."""

    issuer_path, authorization_path = "", "/o/oauth2/v2/auth"

    def __init__(self):
        super().__init__()
        self.metadata["scopes_supported"] = ["openid", "email", "profile"]

    def is_offline(self, query):
        return (query.get("access_type"), query.get("prompt")) == ("offline", "consent")


class Atlassian(Vendor):
    """Its metadata leaves the path out of its name."""

    def __init__(self):
        super().__init__()
        self.calls_itself, self.response = self.url, {"iss": self.url}
