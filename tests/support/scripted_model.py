"""A model API on loopback, in three vendors' dialects. It calls the tool `p__reply`, and then repeats the result."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = "p__reply"


class ScriptedModel(ThreadingHTTPServer):
    """It is the hosts' proxy too, and forwards nothing: `strays` has whatever they wanted from elsewhere."""

    def __init__(self, arguments):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.arguments = f"http://127.0.0.1:{self.server_port}", arguments
        self.offered, self.strays = set(), []
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def choose(self, names):
        self.offered.update(names)
        return next((name for name in names if name.endswith(TOOL)), None)

    def anthropic(self, request):
        blocks = [block for turn in request["messages"] if type(turn["content"]) is list for block in turn["content"]]
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        name = self.choose([tool["name"] for tool in request.get("tools", ())])
        if name and not results:
            block, stop = {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(self.arguments)}
        else:
            block, stop = {"type": "text", "text": ""}, "end_turn"
            delta = {"type": "text_delta", "text": _said(results)}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{len(results)}", "role": "assistant", "model": request["model"], "content": []}
        return [
            {"type": "message_start", "message": {**message, "type": "message", "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
            {"type": "message_stop"},
        ]

    def openai(self, request):
        results = [item["output"] for item in request["input"] if item.get("type") == "function_call_output"]
        spaces = {tool["name"]: space["name"] for space in request["tools"] for tool in space.get("tools", ())}
        if (name := self.choose(list(spaces))) and not results:
            call = {"name": name, "namespace": spaces[name], "arguments": json.dumps(self.arguments)}
            item = {"type": "function_call", "call_id": "call_1", **call}
        else:
            content = [{"type": "output_text", "text": _said(results)}]
            item = {"type": "message", "role": "assistant", "content": content}
        return [
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": "resp_1"}},
        ]

    def google(self, request):
        parts = [part for turn in request["contents"] for part in turn["parts"]]
        results = [part["functionResponse"]["response"] for part in parts if "functionResponse" in part]
        name = self.choose([tool["name"] for group in request["tools"] for tool in group["functionDeclarations"]])
        call = {"functionCall": {"name": name, "args": self.arguments}}
        part = call if name and not results else {"text": _said(results)}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def _said(results):
    return f"The results: {json.dumps(results)}"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not self.path.startswith("/"):
            return self.refuse()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model, ending = self.server, self.path.partition("?")[0].replace(":", "/").rpartition("/")[2]
        dialects = {"messages": model.anthropic, "responses": model.openai, "streamGenerateContent": model.google}
        if ending not in dialects:
            return self.refuse()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in dialects[ending](request):
            kind = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{kind}data: {json.dumps(event)}\n\n".encode())
        return None

    def refuse(self):
        if not self.path.startswith("/"):
            self.server.strays.append(self.path)
        self.send_error(404)

    do_GET = do_HEAD = do_CONNECT = refuse

    def log_message(self, *_):
        pass
