"""How replicas reach each other: HTTP inside TLS, where both ends prove that they have the cluster's key."""

import asyncio
import hashlib
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final
from weakref import WeakSet

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from yarl import URL

from gateway.store.replicas import Member
from gateway.store.state import StateDirectory
from gateway.upstreams.failures import Interrupted, NotDelivered
from gateway.upstreams.http_wire import BROKEN, Response, Wire

# Names the replica that a request is meant for, as another may have its address by now.
ADDRESSEE: Final = "wicket-replica"
MISDIRECTED: Final = 421

_ANSWER_SECONDS = 8


class Channel:
    def __init__(self, state: StateDirectory) -> None:
        self.accepting, self.connecting = _contexts(state)
        self._wires: dict[str, tuple[Wire, WeakSet[Response]]] = {}

    async def request(
        self, member: Member, method: str, target: str, headers: dict[str, str] | None = None, body: bytes = b""
    ) -> Response:
        """Raises `NotDelivered` if the replica is not there, or would not take it."""
        url = URL(f"https://{member.address}{target}", encoded=True)
        if member.id not in self._wires:
            self._wires[member.id] = Wire(url, headers_for(member), None, self.connecting), WeakSet()
        wire, responses = self._wires[member.id]
        responses.add(response := await wire.request(method, url, headers or {}, body))
        if response.status == MISDIRECTED:
            response.release()
            raise NotDelivered("it is for another replica")
        return response

    async def ask(self, member: Member, question: str, **about: str) -> Any:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                target = str(URL(f"/replica/{question}").with_query(about))
                async with await self.request(member, "GET", target) as response:
                    return msgspec.json.decode(await response.content.read())
        except (*BROKEN, msgspec.DecodeError) as error:
            raise Interrupted("it did not answer", type(error).__name__) from None

    async def forget(self, member_id: str) -> None:
        """Breaks off whatever is waiting on it."""
        if known := self._wires.pop(member_id, None):
            wire, responses = known
            # aiohttp leaves a body's reader waiting when its pool is closed.
            for response in responses:
                if not response.content.is_eof():
                    response.content.set_exception(ConnectionAbortedError())
            await wire.close()

    async def close(self) -> None:
        for member_id in list(self._wires):
            await self.forget(member_id)


def headers_for(member: Member) -> dict[str, str]:
    # The first replica has already checked the name that the host used.
    return {"Host": "localhost", ADDRESSEE: member.id}


def _contexts(state: StateDirectory) -> tuple[ssl.SSLContext, ssl.SSLContext]:
    """Every replica makes the same certificate from the shared key, and trusts no other."""
    key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(state.key("replicas.key")).digest())
    name = x509.Name.from_rfc4514_string("CN=wicket replica")
    always = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *always).sign(key, None)
    pem = certificate.public_bytes(Encoding.PEM)
    contexts = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # OpenSSL takes a private key only from a file.
    with tempfile.TemporaryDirectory(dir=state.folder("run")) as folder:
        path = Path(folder, "replica.pem")
        path.write_bytes(pem + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        for context in contexts:
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.load_verify_locations(cadata=pem.decode())
            context.load_cert_chain(path)
    return contexts
