"""Messages, their framing and their headers."""

import itertools
import re

from gateway.protocol import framing, from_host, from_server, headers, messages
from gateway.protocol.errors import MalformedMessage, RpcError
from gateway.protocol.framing import Oversized
from gateway.protocol.rawjson import as_utf8, value_of
from tests.fuzz.target import RepeatedKey, fields, strict_json, target, texts

_LIMIT = 40


@target(
    r'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":{"a":[1.50,"\u0022"],"b":1e400}}}',
    r'{"jsonrpc":"2.0","id":"a","method":"m","params":{"_meta":{"a":"\\u0022","\u0061":"\ud83d\ude00"},"Name":1}}',
    '[{"jsonrpc":"2.0","method":"m"}, {"jsonrpc":"2.0","id":2,"result":{"a":12345678901234567890123}}, 7]',
    '{"jsonrpc":"2.0","id":3,"error":{"code":-1,"message":"no","data":null}}',
    '{"jsonrpc":"2.0","id":1,"method":"m","params":{"a":%s}}' % ("[" * 126 + "]" * 126),
)
def host_messages(data):
    """What is taken reads the same to another parser, before and after it is forwarded."""
    try:
        parsed = from_host.parse(data)
    except MalformedMessage as error:
        assert strict_json(messages.error(error.request_id, error))["error"]["code"] == error.code
        if "appears twice in one object" in str(error):
            assert _repeats_a_key(data)
        return
    if isinstance(parsed, list) and _repeats_a_key(data):
        assert any(isinstance(member, MalformedMessage) for member in parsed)
        return
    sent = strict_json(data)
    for message, value in zip(parsed, sent, strict=True) if isinstance(parsed, list) else [(parsed, sent)]:
        if isinstance(message, from_host.Request):
            forwarded = strict_json(messages.request(message.id, message.method, message.raw))
            assert (message.id, message.method) == (value.get("id"), value["method"])
            assert message.params == forwarded["params"] == (value.get("params") or {})
            assert _depth(value) <= from_host.MAX_DEPTH
        elif isinstance(message, from_host.Answer) and not isinstance(message.outcome, RpcError):
            assert strict_json(messages.result(message.id, message.outcome))["result"] == value["result"]


@target(
    r'{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"\\\ud83d cut \ud83d\ude00"}],"n":1.0}}',
    '{"error":{"code":-32000,"message":"no","data":[1]},"id":7,"jsonrpc":"2.0"}',
    '[{"method":"notifications/progress","params":{"progressToken":"1"}},{"id":"a","method":"ping"}]',
)
def server_messages(data):
    """JSON loses no reply, and a reply that is taken reaches a stdio host as JSON with the same meaning."""
    try:
        expected = strict_json(from_server.mend(data))
    except ValueError:
        expected = None
    try:
        parsed = from_server.parse(data)
    except ValueError:
        assert not (
            isinstance(expected, dict) and expected.keys() == {"jsonrpc", "id", "result"} and _is_reply(expected)
        )
        assert (found := from_server.reply_id_of(data)) is None or b"%d" % found in data
        return
    for message in parsed:
        # A link reads these as the message arrives, where an exception would cost the whole connection.
        if message.error is not None:
            assert type(RpcError.received(message.error).code) is int
        value_of((message.params or {}).get("progressToken"))
        if message.result is not None and not _repeats_a_key(data):
            forwarded = strict_json(as_utf8(messages.result(1, message.result)))
            assert not isinstance(expected, dict) or forwarded["result"] == expected["result"]


@target((b"\x01\x07", b'{"id":1}\n\n' + b"x" * 41 + b"\n" + b"y" * 600 + b"\r\nrest"))
def lines(data):
    sizes, stream = fields(data, 2)
    splitter = framing.LineSplitter(_LIMIT)
    found = [line for chunk in _chunks(stream, sizes) for line in splitter.feed(chunk)] + [splitter.finish()]
    for line, sent in zip(found, stream.split(b"\n"), strict=True):
        assert line == (sent if len(sent) <= _LIMIT else Oversized(sent[:256], sent[-256:]))


@target(
    (b"\x01", "\ufeffevent: endpoint\r\ndata: /a\r\n\r\n: note\nid: 7\nretry: 50\ndata\ndata:  b\r\rdata: cut"),
    (b"\x05\x00\x20", f"data: {'x' * 40}\n\ndata: {'x' * 30}\ndata: {'y' * 30}\n\ndata:{'z' * 99}\n\n"),
)
def events(data):
    """Chunking changes nothing, and what is found is what the HTML standard says."""
    sizes, stream = fields(data, 2)
    whole, pieces = framing.EventParser(_LIMIT), framing.EventParser(_LIMIT)
    found = whole.feed(stream)
    assert [event for chunk in _chunks(stream, sizes) for event in pieces.feed(chunk)] == found
    assert (pieces.last_id, pieces.retry_seconds) == (whole.last_id, whole.retry_seconds)
    assert all(isinstance(event.data, Oversized) or len(event.data) <= _LIMIT for event in found)
    # The parser forgives a byte order mark on any line.
    if "\ufeff".encode() not in stream[1:]:
        unlimited = framing.EventParser(len(stream)).feed(stream)
        assert [(event.name, event.data) for event in unlimited] == list(_standard_events(stream))


_MIRRORED = headers.MirroredParams(
    {
        "type": "object",
        "properties": {kind: {"type": kind, "x-mcp-header": kind} for kind in ("string", "integer", "boolean")},
    }
)


@target(("=?base64?w6k=?=", '{"string":" é\\r\\n","integer":-3,"boolean":true}'), ("plain", '{"string":null}'))
def mirrored_headers(data):
    """No value can end its header, each reads back, and the gateway accepts the headers that it would send."""
    value, arguments = texts(data, 2)
    assert re.fullmatch(r"([!-~]([ -~]*[!-~])?)?", wrapped := headers.wrap(value))
    assert headers.unwrap(wrapped) == value
    assert value.startswith("=?") or headers.unwrap(value) == value
    headers.unwrap(value)
    try:
        request = from_host.parse(b'{"jsonrpc":"2.0","method":"m","params":%b}' % arguments.encode())
    except MalformedMessage:
        return
    sent = {name.lower(): text for name, text in _MIRRORED.outbound(request.params, None).items()}
    assert all(re.fullmatch("[ -~]*", text) for text in sent.values())
    _MIRRORED.check(request.params, sent)


def _chunks(stream, sizes):
    start = 0
    for size in itertools.cycle([*sizes, 1]):
        if start >= len(stream):
            return
        yield stream[start : start + size]
        start += size


def _standard_events(stream):
    name, data = b"", []
    for line in re.split(rb"\r\n|\r|\n", stream.removeprefix("\ufeff".encode()))[:-1]:
        field, _, value = line.partition(b":")
        if not line:
            if joined := b"\n".join(data):
                yield name or b"message", joined
            name, data = b"", []
        elif field == b"data":
            data.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.removeprefix(b" ")


def _is_reply(value):
    return type(value["id"]) is int and isinstance(value["result"], dict)


def _repeats_a_key(data):
    try:
        strict_json(data)
    except ValueError as error:
        return isinstance(error, RepeatedKey)
    return False


def _depth(value):
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
