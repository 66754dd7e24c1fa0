"""Seeded property tests of the parts that do no I/O."""

import json
import re

import mcp_types
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp.shared.inbound import decode_header_value
from mcp_types import version

from gateway.catalog.names import exposed_names
from gateway.catalog.uris import expose_uri, split_uri, tag_of
from gateway.protocol import eras, from_host, from_server, headers, messages, revisions
from gateway.protocol.errors import MalformedMessage
from gateway.protocol.framing import EventParser, LineSplitter, Oversized, as_event, as_line

values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**30), 10**30)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(), inner, max_size=4),
    max_leaves=12,
)
objects = st.dictionaries(st.text(), values, max_size=4)
styles = st.fixed_dictionaries({"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 1])})
prefixes = st.from_regex(r"[A-Za-z][A-Za-z0-9_-]{0,20}", fullmatch=True)


def chunks(data, draw):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


@given(st.lists(st.binary(max_size=40).filter(lambda line: b"\n" not in line)), st.data())
def test_lines_survive_any_chunking_and_a_long_one_costs_only_itself(lines, data):
    splitter = LineSplitter(30)
    found = [
        line for chunk in chunks(b"".join(line + b"\n" for line in lines), data.draw) for line in splitter.feed(chunk)
    ]
    assert [None if isinstance(line, Oversized) else line for line in found] == [
        line if len(line) <= 30 else None for line in lines
    ]


@given(st.lists(objects, max_size=3), styles, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_events_survive_any_chunking_and_line_end(sent, style, end, data):
    texts = [json.dumps(item, **style).encode() for item in sent]
    stream = b"".join(
        b": note" + end + b"".join(b"data: " + line + end for line in text.split(b"\n")) + end for text in texts
    )
    parser = EventParser(10**6)
    assert [event.data for chunk in chunks(stream, data.draw) for event in parser.feed(chunk)] == texts


@given(objects, styles)
def test_what_is_framed_reads_back(value, style):
    text = json.dumps(value, **style).encode()
    assert [json.loads(line) for line in LineSplitter(10**6).feed(as_line(text))] == [value]
    assert [json.loads(event.data) for event in EventParser(10**6).feed(as_event(text))] == [value]


@given(objects, styles)
def test_arguments_are_forwarded_byte_for_byte_and_judged_as_forwarded(arguments, style):
    text = json.dumps(arguments, **style).encode()
    request = from_host.parse(b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"arguments":%b}}' % text)
    assert text in messages.request(2, request.method, request.raw)
    assert request.params["arguments"] == arguments


@given(st.text(), values, values, styles)
def test_a_repeated_key_is_refused_however_it_is_spelled(key, first, second, style):
    pairs = f"{json.dumps(key)}:{json.dumps(first, **style)},{json.dumps(key, **style)}:{json.dumps(second)}"
    with pytest.raises(MalformedMessage, match="appears twice"):
        from_host.parse(b'{"jsonrpc":"2.0","id":1,"method":"m","params":{"arguments":{%b}}}' % pairs.encode())


@given(objects, styles, st.sampled_from(revisions.REVISIONS))
def test_a_result_is_forwarded_byte_for_byte(structured, style, revision):
    text = json.dumps(structured, **style).encode()
    (reply,) = from_server.parse(b'{"jsonrpc":"2.0","id":1,"result":{"structuredContent":%b}}' % text)
    assert text in messages.result(1, eras.result_for(revision, "tools/call", reply.result))


@given(prefixes, st.sets(st.text(min_size=1) | st.text("a._", min_size=1, max_size=60), max_size=12))
def test_exposed_names_are_legal_unique_and_independent_of_order(prefix, names):
    exposed = exposed_names(prefix, sorted(names), 50)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,49}", name) for name in exposed.values())
    assert len(set(exposed.values())) == len(names)
    assert exposed == exposed_names(prefix, sorted(names, reverse=True), 50)


@given(prefixes, st.sampled_from(["", "ui://", "file:///", "wicket.a+"]), st.text())
def test_a_uri_leads_back_to_its_server(prefix, start, rest):
    exposed = expose_uri(tag_of(prefix), start + rest)
    assert split_uri(exposed) == (tag_of(prefix), start + rest)
    assert exposed.startswith("ui://") == (start + rest).startswith("ui://")


@given(st.text() | st.just("=?base64?YQ==?="))
def test_header_values_are_wrapped_as_the_sdk_reads_them(value):
    assert decode_header_value(headers.wrap(value)) == headers.unwrap(headers.wrap(value)) == value


def test_constants_equal_the_sdks():
    assert (*version.HANDSHAKE_PROTOCOL_VERSIONS, *version.MODERN_PROTOCOL_VERSIONS) == revisions.REVISIONS
    for name in ("PROTOCOL_VERSION", "CLIENT_CAPABILITIES", "CLIENT_INFO", "LOG_LEVEL", "SERVER_INFO"):
        assert getattr(revisions, name) == getattr(mcp_types, f"{name}_META_KEY")
