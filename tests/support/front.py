"""A load balancer or firewall in front of a puppet, which a test tells how to meddle."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2


class Front:
    """Passes POSTs to a puppet whose transport is `json`. `entry` is its place in a configuration.

    `meddle` is given each message, and may return an HTTP status, "silence", or a reply's `result` or `error` part.
    """

    def __init__(self, puppet, meddle=lambda _: None, *, encoding=None, is_sticky=False):
        self.meddle, self.target = meddle, puppet.entry["url"]
        stopped, numbers, cookies, front = threading.Event(), itertools.count(1), {}, self
        self._stopped, self._http = stopped, httpx2.Client(trust_env=False)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                message, session = json.loads(body), self.headers["Mcp-Session-Id"]
                verdict = front.meddle(message)
                if is_sticky and session and cookies[session] not in (self.headers["Cookie"] or "").split("; "):
                    verdict = 404
                if verdict == "silence":
                    stopped.wait()
                elif type(verdict) is int:
                    self.reply(verdict, b"trouble", {})
                elif verdict:
                    self.reply(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], **verdict}).encode(), {})
                else:
                    self.pass_on(body, session)

            def pass_on(self, body, session):
                reply = front._http.post(front.target, content=body, headers=self.headers.items())
                headers = {}
                if begun := reply.headers.get("Mcp-Session-Id"):
                    headers["Mcp-Session-Id"] = begun
                if is_sticky and not session:
                    cookies[begun] = f"node=n{next(numbers)}/a=="
                    headers["Set-Cookie"] = f"{cookies[begun]}; Path=/; HttpOnly"
                self.reply(reply.status_code, reply.content, headers)

            def reply(self, status, body, headers):
                if encoding and body:
                    body, headers = encoding[1](body), headers | {"Content-Encoding": encoding[0]}
                self.send_response(status)
                for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def do_GET(self):
                self.reply(405, b"", {})

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.entry = {"url": f"http://127.0.0.1:{self._server.server_port}/mcp"}

    def stop(self):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        self._http.close()


def front_of(wicket, puppet, *args, **options):
    front = Front(puppet, *args, **options)
    wicket.cleanup.callback(front.stop)
    return front


def on(method, verdict):
    return lambda message: verdict if message.get("method") == method else None
