"""An MCP server that does as its caller says, misbehaviour included. It uses no SDK, so bytes stay as they are.

Usage: puppet.py FOLDER session|stateless stdio|json|sse|http+sse [PORT]
It offers what FOLDER/offer.json says at the time, and appends each message it gets to FOLDER/seen.jsonl.
"""

import asyncio
import itertools
import json
import logging
import os
import sys
from pathlib import Path

FOLDER, ERA, TRANSPORT = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
META = "io.modelcontextprotocol/"
ids = itertools.count(1)
released = asyncio.Event()


class Failure(Exception):
    pass


class Drop(Exception):
    """End the connection with no answer."""


class Status(Exception):
    """Answer with this HTTP status."""


def offer():
    return json.loads((FOLDER / "offer.json").read_text("utf-8"))


def text(value, **more):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}], **more}


class Session:
    def __init__(self, outside=None):
        self.outside = outside
        self.memory = None
        self.capabilities = None
        self.running, self.questions, self.listens = {}, {}, {}

    async def take(self, raw, send, headers=None):
        message = json.loads(raw)
        with (FOLDER / "seen.jsonl").open("a") as log:
            log.write(json.dumps({**message, "pid": os.getpid(), "headers": headers}) + "\n")
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            return self.questions.pop(message["id"]).set_result(message.get("result") or {"error": message["error"]})
        if "id" not in message:
            if method == "notifications/cancelled" and params["requestId"] in self.running:
                self.running[params["requestId"]].cancel()
            return None
        self.running[message["id"]] = asyncio.current_task()
        try:
            result = await self.answer(method, params, Call(self, message, raw, send, headers))
            if isinstance(result, dict):
                result = json.dumps({"resultType": "complete", **result} if ERA == "stateless" else result)
            await send(f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},"result":{result}}}')
        except Failure as failure:
            await send(json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": failure.args[0]}))
        except asyncio.CancelledError:
            with (FOLDER / "seen.jsonl").open("a") as log:
                log.write(json.dumps({"method": "(stopped)", "id": message["id"]}) + "\n")
        finally:
            self.running.pop(message["id"], None)

    async def answer(self, method, params, call):
        now = offer()
        if method in now.get("raw", ()):
            return now["raw"][method]
        about = {"capabilities": now["capabilities"], "instructions": now["instructions"]}
        info = {"name": "puppet", "version": now["version"]}
        cached = {"ttlMs": 0, "cacheScope": "public"} if ERA == "stateless" else {}
        lists = {"tools": "tools", "prompts": "prompts", "resources": "resources"}
        if (method, ERA) == ("initialize", "session"):
            self.capabilities = params["capabilities"]
            return {"protocolVersion": now.get("revision", "2025-11-25"), "serverInfo": info, **about}
        if (method, ERA) == ("server/discover", "stateless"):
            return {"supportedVersions": ["2026-07-28"], "_meta": {META + "serverInfo": info}, **about, **cached}
        if field := {**lists, "resources/templates": "resourceTemplates"}.get(method.removesuffix("/list")):
            if method in now.get("hangs", ()):
                await released.wait()
            start, size = int(params.get("cursor", 0)), now.get("page", 10**6)
            more = {"nextCursor": str(start + size)} if start + size < len(now[field]) else {}
            return {field: now[field][start : start + size], **more, **cached}
        if method == "tools/call":
            action = getattr(call, params["name"].removesuffix("_write"), call.echo)
            return await action(**params.get("arguments", {}))
        if method == "resources/read":
            if "missing" in params["uri"]:
                code = -32602 if ERA == "stateless" else -32002
                raise Failure({"code": code, "message": "No such resource", "data": {"uri": params["uri"]}})
            return {"contents": [{"uri": params["uri"], "text": f"{FOLDER.name}: {params['uri']}"}], **cached}
        if method == "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": json.dumps(params)}}]}
        if method == "completion/complete":
            return {"completion": {"values": [json.dumps(params["ref"])]}}
        if (method, ERA) == ("subscriptions/listen", "stateless"):
            tag = {"_meta": {META + "subscriptionId": call.id}}
            self.listens[call] = tag
            try:
                await call.tell(
                    "notifications/subscriptions/acknowledged", {"notifications": params["notifications"], **tag}
                )
                await asyncio.Event().wait()
            finally:
                del self.listens[call]
        if ERA == "session" and method in ("ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"):
            return {}
        raise Failure({"code": -32601, "message": "Method not found"})


class Call:
    """Each public coroutine is a tool. With `_write` after its name, it is the same tool in another class."""

    def __init__(self, session, message, raw, send, headers):
        self.session, self.raw, self.send, self.headers = session, raw, send, headers
        self.id, self.params = message["id"], message.get("params") or {}

    async def tell(self, method, params, send=None):
        await (send or self.send)(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    async def echo(self, /, **_):
        declared = self.params.get("_meta", {}).get(META + "clientCapabilities", self.session.capabilities)
        return text(self.raw, structuredContent={"pid": os.getpid(), "headers": self.headers, "client": declared})

    async def reply(self, raw, is_hex=False):
        return bytes.fromhex(raw).decode(errors="surrogateescape") if is_hex else raw

    async def fail(self, error):
        raise Failure(error)

    async def big(self, size):
        return text("x" * size)

    async def env(self):
        return text(dict(os.environ))

    async def remember(self, value):
        self.session.memory = value
        return text("kept")

    async def recall(self):
        return text(self.session.memory)

    async def progress(self, steps, size=0):
        for step in range(1, steps + 1):
            token = self.params["_meta"]["progressToken"]
            await self.tell("notifications/progress", {"progressToken": token, "progress": step, "message": "x" * size})
        return text(f"{steps} steps")

    async def babble(self, lines):
        """On stdio, floods both outputs with what is not MCP."""
        for output in (sys.stdout, sys.stderr) if TRANSPORT == "stdio" else ():
            print("{noise\n" * lines, end="", file=output, flush=True)
        return text("babbled")

    async def hang(self, **_):
        await released.wait()
        return text("released")

    async def linger(self):
        """Goes on whether or not it is cancelled."""
        self.session.running.clear()
        return await self.hang()

    async def release(self):
        released.set()
        released.clear()
        return text("done")

    async def crash(self):
        if TRANSPORT == "stdio":
            os._exit(3)
        raise Drop

    async def status(self, code):
        raise Status(code)

    async def forget(self):
        sessions.clear()
        return text("forgotten")

    async def log(self, level, data):
        await self.tell("notifications/message", {"level": level, "data": data})
        return text("logged")

    async def announce(self, method, params=None):
        for listen, tag in list(self.session.listens.items()):
            await listen.tell(method, {**(params or {}), **tag})
        if self.session.outside:
            await self.tell(method, params or {}, self.session.outside)
        return text("announced")

    async def ask(self, method, params, times=1):
        if ERA == "stateless":
            answers = json.loads(self.params.get("requestState", "[]")) + list(
                self.params.get("inputResponses", {}).values()
            )
            if len(answers) < times:
                questions = {"q": {"method": method, "params": params}}
                return {"resultType": "input_required", "inputRequests": questions, "requestState": json.dumps(answers)}
            return text(answers)
        answers = []
        for _ in range(times):
            number = next(ids)
            self.session.questions[number] = answer = asyncio.get_running_loop().create_future()
            await self.send(json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}))
            answers.append(await answer)
        return text(answers)


sessions = {}
everyone = Session()
tasks = set()


def in_background(work):
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)


async def serve_stdio():
    async def send(line):
        sys.stdout.buffer.write(line.encode(errors="surrogateescape") + b"\n")
        sys.stdout.buffer.flush()

    if banner := offer().get("banner"):
        await send(banner)
        print(banner, file=sys.stderr, flush=True)
    session = Session(send if ERA == "session" else None)
    while line := await asyncio.to_thread(sys.stdin.buffer.readline):
        in_background(session.take(line.decode().strip(), send))
    os._exit(0)


async def serve_http():
    from aiohttp import web

    if offer().get("quiet"):
        logging.disable()

    def streamer(request, headers=None):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream", **(headers or {})})

        async def send(line, name="message"):
            await stream.prepare(request)
            # CRLF, and data that spans lines.
            lines = line.replace('"2.0",', '"2.0",\r\ndata: ', 1)
            await stream.write(f"event: {name}\r\ndata: {lines}\r\n\r\n".encode())

        return stream, send

    async def hold(request):
        stream, send = streamer(request)
        if TRANSPORT == "http+sse":
            sessions[name := str(next(ids))] = Session(send)
            await send(f"/messages?s={name}", "endpoint")
        elif session := sessions.get(request.headers.get("Mcp-Session-Id")):
            session.outside = send
            await stream.prepare(request)
        else:
            return web.Response(status=405 if ERA == "stateless" else 404)
        return await asyncio.Future()

    async def post_to_stream(request):
        session = sessions[request.query["s"]]
        in_background(session.take(await request.text(), session.outside, dict(request.headers)))
        return web.Response(status=202)

    async def post(request):
        raw, session, headers, replies = await request.text(), everyone, {}, []
        message = json.loads(raw)
        if ERA == "session" and message.get("method") == "initialize":
            headers["Mcp-Session-Id"] = name = f"{os.getpid()}-{next(ids)}"
            session = sessions[name] = Session()
        elif ERA == "session" and not (session := sessions.get(request.headers.get("Mcp-Session-Id"))):
            return web.Response(status=404 if "Mcp-Session-Id" in request.headers else 400)
        stream, send_event = streamer(request, headers)

        async def send(line):
            is_last = "method" not in json.loads(line)
            if TRANSPORT == "json" and is_last and not stream.prepared:
                replies.append(line)
            else:
                await send_event(line)

        taking = asyncio.ensure_future(session.take(raw, send, dict(request.headers)))
        try:
            # Only in the stateless era does a closed connection stop a call.
            await (taking if ERA == "stateless" else asyncio.shield(taking))
        except Drop:
            request.transport.abort()
        except Status as status:
            return web.Response(status=status.args[0], text="trouble")
        if stream.prepared:
            return stream
        return web.Response(
            text="".join(replies), status=200 if replies else 202, content_type="application/json", headers=headers
        )

    app = web.Application(client_max_size=2**27)
    app.add_routes([web.get("/mcp", hold), web.post("/messages", post_to_stream)])
    if TRANSPORT != "http+sse":
        app.add_routes([web.post("/mcp", post)])
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(sys.argv[4])).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.Event().wait()


asyncio.run(serve_stdio() if TRANSPORT == "stdio" else serve_http())
