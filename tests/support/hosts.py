"""A host that sends exactly the bytes that a test wants, where an SDK client would tidy them."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx2

META = "io.modelcontextprotocol/"
STATELESS, SESSION = "2026-07-28", "2025-11-25"
ERAS = (SESSION, STATELESS)
ACCEPTED = {"action": "accept", "content": {"name": "Ada"}}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}


def messages_in(response):
    if "event-stream" not in response.headers.get("content-type", ""):
        yield from [response.json()] if response.read() else []
        return
    for line in response.iter_lines():
        if line.startswith("data:"):
            yield json.loads(line[5:])


def text_of(result):
    return "".join(block.get("text", "") for block in result["content"])


class RawHost:
    def __init__(self, url, key, revision=STATELESS, capabilities=None, answer=None, **options):
        """`answer` is given each question's method and parameters."""
        self.url, self.revision, self.capabilities, self.answer = url, revision, capabilities or {}, answer
        self.headers = {"Authorization": f"Bearer {key}", "Accept": "application/json, text/event-stream"}
        self.http = httpx2.Client(timeout=60, trust_env=False, **options)
        self.ids = itertools.count(1)
        self.notifications = []
        self.pool = ThreadPoolExecutor(40)
        if revision != STATELESS:
            hello = {
                "protocolVersion": revision,
                "capabilities": self.capabilities,
                "clientInfo": {"name": "raw", "version": "1"},
            }
            response = self.post(self.message("initialize", hello))
            self.welcome = response.json()["result"]
            self.headers |= {"Mcp-Session-Id": response.headers["mcp-session-id"], "MCP-Protocol-Version": revision}
            self.notify("notifications/initialized")

    def message(self, method, params=None, id=None):
        params = dict(params or {})
        if self.revision == STATELESS:
            envelope = {META + "protocolVersion": STATELESS, META + "clientCapabilities": self.capabilities}
            params["_meta"] = envelope | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self.ids) if id is None else id, "method": method, "params": params}

    def headers_for(self, message):
        if self.revision != STATELESS or not isinstance(message, dict) or "method" not in message:
            return self.headers
        params = message.get("params", {})
        name = params.get("name") or params.get("uri") or params.get("taskId")
        mirrored = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": message["method"]}
        return self.headers | mirrored | ({"Mcp-Name": name} if isinstance(name, str) else {})

    def post(self, message, body=None, headers=None):
        content = json.dumps(message) if body is None else body
        return self.http.post(self.url, content=content, headers=self.headers_for(message) | (headers or {}))

    @contextmanager
    def stream(self, message=None):
        """The messages that answer `message`, or with none, those on the session's own stream."""
        method, content = ("POST", json.dumps(message)) if message else ("GET", None)
        with self.http.stream(method, self.url, content=content, headers=self.headers_for(message)) as response:
            yield messages_in(response)

    @contextmanager
    def abandoned(self, message):
        """Sends a request, and hangs up at the end of the block."""
        address = urlsplit(self.url)
        with closing(HTTPConnection(address.netloc)) as connection:
            connection.request("POST", address.path, json.dumps(message), self.headers_for(message))
            yield

    @contextmanager
    def listening(self, *uris):
        """Notifications of changed lists and of these resources, in this host's era."""
        if self.revision != STATELESS:
            for uri in uris:
                self.result("resources/subscribe", {"uri": uri})
            with self.stream() as events:
                yield events
            return
        wanted = {"toolsListChanged": True, "resourcesListChanged": True, "resourceSubscriptions": list(uris)}
        with self.stream(self.message("subscriptions/listen", {"notifications": wanted})) as events:
            assert next(events)["method"] == "notifications/subscriptions/acknowledged"
            yield events

    def notify(self, method, params=None):
        assert self.post({"jsonrpc": "2.0", "method": method, "params": params or {}}).status_code == 202

    def round(self, method, params=None, id=None):
        """The response to one request, or None if it ends without one."""
        with self.stream(self.message(method, params, id)) as messages:
            for message in messages:
                if "method" not in message:
                    return message
                if "id" in message:
                    self.post(
                        {
                            "jsonrpc": "2.0",
                            "id": message["id"],
                            "result": self.answer(message["method"], message["params"]),
                        }
                    )
                else:
                    self.notifications.append(message)
        return None

    def request(self, method, params=None, id=None):
        """The last response, after answering every question."""
        response = self.round(method, params, id)
        while response and (result := response.get("result", {})).get("resultType") == "input_required":
            answers = {
                key: self.answer(asked["method"], asked["params"]) for key, asked in result["inputRequests"].items()
            }
            response = self.round(method, {**params, "inputResponses": answers, "requestState": result["requestState"]})
        return response

    def result(self, method, params=None):
        response = self.request(method, params)
        assert "result" in response, response
        return response["result"]

    def error(self, method, params=None):
        response = self.request(method, params)
        assert "error" in response, response
        return response["error"]

    def call(self, tool, /, **arguments):
        return self.result("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert not result.get("isError"), result
        return text_of(result)

    def refusal(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result.get("isError") is True, result
        return text_of(result)

    def begin(self, tool, /, **arguments):
        """A call that runs on while the test continues."""
        return self.pool.submit(self.call, tool, **arguments)

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def close(self):
        self.http.close()
        self.pool.shutdown(wait=False)
