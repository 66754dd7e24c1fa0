"""One host, from connecting until it leaves or vanishes."""

import json
import socket
import struct
from contextlib import ExitStack
from urllib.parse import urlsplit

from tests.soak.ledger import Told
from tests.soak.stage import CALLERS
from tests.support.gateway import key_of
from tests.support.hosts import ERAS, SESSION, RawHost, text_of


class SessionExpired(Exception):
    pass


class Visit:
    def __init__(self, stage, ledger, random):
        self.stage, self.ledger, self.random = stage, ledger, random
        self.caller = random.choice(CALLERS)
        # The mark of the call that is being made.
        self.mark = None
        self.left_open = ExitStack()
        url, era = f"{stage.wicket.url}/mcp", random.choice(ERAS)
        self.host = RawHost(url, key_of(self.caller), era, {"elicitation": {}}, self._answer, verify=False)
        self.turn_to_next_call()

    def turn_to_next_call(self):
        self.server = self.random.choice(list(self.stage.puppets))
        self.mark = self.ledger.new_mark()
        self.host.notifications.clear()

    def call(self, tool, **arguments):
        """The text of its result, if it succeeded."""
        disk_before, request_id = self.stage.disk_changes, self.random.randrange(1, 4)
        response = self.host.request("tools/call", self._params(tool, arguments), request_id)
        if response and "Session not found" in response.get("error", {}).get("message", ""):
            self.ledger.count("sessions found expired")
            raise SessionExpired
        is_disk_full = disk_before % 2 == 1 or disk_before != self.stage.disk_changes
        self.ledger.note(self.mark, Told(self.caller, answer := _answer_in(response), is_disk_full))
        self.require(response is not None, f"{tool} got no response")
        # The gateway's note that a server was started afresh comes in a block of its own, after this one.
        return response["result"]["content"][0]["text"] if answer == "ok" else None

    def send_unread(self, tool, *, share=1.0, **arguments):
        """Sends that share of a request, on a connection that is never read."""
        message = self.host.message("tools/call", self._params(tool, arguments), f"unread-{self.mark}")
        self.ledger.note(self.mark, Told(self.caller, "nothing", False))
        return self.open_unread("POST", "/mcp", message, share)

    def open_unread(self, method, path, message=None, share=1.0):
        address, body = urlsplit(self.host.url), json.dumps(message) if message else ""
        headers = self.host.headers_for(message) | {"Host": address.netloc, "Content-Length": len(body)}
        lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
        request = "\r\n".join(lines).encode()
        connection = self.left_open.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        if self.random.random() < 0.5:
            # Closing then sends a reset, as when a host is killed.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.connect((address.hostname, address.port))
        connection.sendall(request[: int(len(request) * share)])
        return connection

    def require(self, holds, fault):
        self.ledger.require(holds, f"{self.mark}, by {self.caller} ({self.host.revision}) to {self.server}: {fault}")

    def close(self):
        self.left_open.close()
        if self.host.revision == SESSION and self.random.random() < 0.5:
            self.host.http.delete(self.host.url, headers=self.host.headers)
        self.host.close()

    def _params(self, tool, arguments):
        meta = {"traceparent": f"00-{self.mark}-{'1' * 16}-01", "progressToken": 1}
        return {"name": f"{self.server}__{tool}", "arguments": arguments, "_meta": meta}

    def _answer(self, _method, params):
        # A question from a stdio server names no call, so it can be placed only with its caller.
        self.require(
            params["message"].endswith(f"] {self.caller}"), f"it was asked the question of {params['message']}"
        )
        return {"action": "accept", "content": {"name": self.caller}}


def _answer_in(response):
    if response is None:
        return "nothing"
    if "error" in response:
        return "failed"
    if not response["result"].get("isError"):
        return "ok"
    return "did not run" if "did not run" in text_of(response["result"]) else "failed"
