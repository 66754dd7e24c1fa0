"""Just enough of an identity provider to give the gateway a key to check one token with."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa


@contextmanager
def issuer_and_token(audience: str) -> Iterator[tuple[str, str]]:
    key = rsa.generate_private_key(65537, 2048)

    class Documents(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"issuer": url, "jwks_uri": url, "keys": [public]}).encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Documents) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        groups = [f"group-{number}" for number in range(20)]
        claims = {"iss": url, "aud": audience, "sub": "bench", "exp": time.time() + 3600, "groups": groups}
        yield url, jwt.encode(claims, key, "RS256")
        server.shutdown()
