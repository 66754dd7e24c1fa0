"""Inputs that once broke a target's rule."""

import gzip
import json
import struct

import pytest

from gateway.audit import files
from gateway.catalog.lock import read_lock
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from gateway.importing.files import read_entries
from gateway.importing.plan import plan_import
from gateway.protocol import from_server
from gateway.protocol.errors import RpcError
from tests.support.hosts import RawHost, text_of
from tests.support.servers import tool

HUGE = "1e99999999999999999999"
LINES = b'{"seq":1}\n' * 20_000


def loaded(text, folder):
    return parse(text.encode(), folder / "wicket.yaml", credentials_for=())


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("limits: {request_size: 0.5}", "less than a byte"),
        (f"limits: {{drain: 0.{'0' * 322}1ms}}", "is not a duration"),
        (f"personas: {{p: {{rate_limit: 1{'0' * 400}/s}}}}", "is not a rate"),
        (r'callers: {a: {persona: p, key: "\ud83d"}}', "half of a character"),
        (r'personas: {p: {rules: [{when: "\ud83d", then: deny}]}}', "half of a character"),
        ('" listen": a', "1: ' listen': "),
        (". listen: a", r"1: \. listen: "),
        (r'state_dir: "${file:a\0}"', "is not a variable"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_value_is_explained(tmp_path, text, said):
    with pytest.raises(SetupError, match=said):
        loaded(text, tmp_path)


@pytest.mark.parametrize("text", ["%YAML 1.3\n---\na: b", "a:\n%YAML 2.2\n---\nb: c", r'a: "\UFFFFFFFF"'])
def test_what_the_yaml_reader_trips_on_is_explained(tmp_path, text):
    with pytest.raises(SetupError, match="not valid YAML"):
        loaded(text, tmp_path)


def test_an_emoji_in_pasted_json_stays_whole(tmp_path):
    pasted = json.dumps({"mcpServers": {"a": {"command": "a", "args": ["😀"]}}})
    assert loaded(pasted, tmp_path).config.servers["a"].args == ("😀",)
    quoted = r"""servers: {a: {command: a, args: ['"\ud83d\ude00"', "\\ud83d\\ude00"]}}"""
    assert loaded(quoted, tmp_path).config.servers["a"].args == (r'"\ud83d\ude00"', r"\ud83d\ude00")


def test_a_value_of_endlessly_nested_pairs_is_still_searched_for_secrets(tmp_path):
    value = "password=hunter22;" + "a=" * 1500
    assert "hunter22" in loaded(f"servers: {{a: {{command: a, env: {{A: '{value}'}}}}}}", tmp_path).secrets.given


@pytest.mark.parametrize("value", [HUGE, "[" * 3000 + "]" * 3000], ids=["huge", "deep"])
def test_an_unreadable_lock_is_explained(tmp_path, value):
    (path := tmp_path / "wicket.lock").write_text(f'{{"format":1,"servers":{value}}}')
    with pytest.raises(SetupError, match="Restore it"):
        read_lock(path)


def test_a_number_out_of_range_is_explained_wherever_it_must_be_read_exactly(wicket):
    puppet = wicket.puppet("p", "session", "json")
    server = {**puppet.entry, "era": "session", "transport": "http"}
    host = wicket.serve({"p": server}, personas={"held": {"approve": ["read"]}}).host("held")
    message = host.message("tools/call", {"name": "p__echo", "arguments": {"n": "HUGE"}})
    assert "out of range" in text_of(host.post(message, json.dumps(message).replace('"HUGE"', HUGE)).json()["result"])
    puppet.change(raw={"tools/list": json.dumps({"tools": [tool("a", n="HUGE")]}).replace('"HUGE"', HUGE)})
    assert "is left out, as a number in it is out of range" in wicket.run("lock", "--yes").stderr
    puppet.change(raw={"initialize": f'{{"protocolVersion":"2025-11-25","capabilities":{{"a":{HUGE}}}}}'})
    assert "in its capabilities is out of range" in wicket.run("lock", "--yes", status=1).stderr


@pytest.fixture
def compressed(tmp_path):
    (path := tmp_path / "a.jsonl").write_bytes(LINES)
    list(files.compress(path))
    return path


def overwrite(path, position, *numbers):
    with files.compressed(path).open("r+b") as file:
        file.seek(position)
        file.write(struct.pack(f"<{len(numbers)}Q", *numbers))


@pytest.mark.parametrize("sizes", [(2**63, 2**16), (len(LINES), 2**60), (2**63, 2**63 // 8000 + 1)])
def test_a_compressed_file_with_damaged_sizes_is_read_as_plain_gzip(compressed, sizes):
    overwrite(compressed, 16, *sizes)
    with files.open_file(compressed) as file:
        assert file.read() == LINES == gzip.decompress(files.compressed(compressed).read_bytes())
    assert files.size_of(compressed) == len(LINES)


def test_a_block_past_the_end_of_a_compressed_file_is_damage(compressed):
    overwrite(compressed, 32, 2**63, 2**63 + 1)
    with files.open_file(compressed) as file, pytest.raises(OSError, match="damaged"):
        file.read()


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"url": "htps://example.com/mcp?key=tok3nAbCdEfGh1234567890xyz"}, "servers.bad.url is not valid"),
        ({"command": "a", "cwd": "a\0"}, "`cwd` holds something other than text"),
        ({"command": "a", "env": {"A": "a\x85b"}}, "would read differently"),
        ({"command": "a", "env": {"<<": "a"}}, "would read differently"),
    ],
)
def test_an_entry_that_could_not_be_saved_as_it_is_keeps_no_other_out(tmp_path, entry, said):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"bad": entry, "good": {"command": "b"}}}))
    plan = plan_import(read_entries(path), loaded("personas: {p: {}}", tmp_path))
    ((_, reason),) = plan.left_out
    assert ([candidate.name for candidate in plan.added], plan.variables) == (["good"], {})
    assert said in reason and "tok3n" not in reason


def test_a_reply_that_is_not_utf_8_reaches_a_stdio_host_as_json(wicket):
    wicket.configure({"p": wicket.puppet()}).lock()
    raw = b'{"content":[{"type":"text","text":"caf\xe9"}]}'
    host = RawHost("", "")
    wicket.cleanup.callback(host.close)
    call = host.message("tools/call", {"name": "p__reply", "arguments": {"raw": raw.hex(), "is_hex": True}})
    answer = wicket.run("stdio", "--persona", "admin", input=json.dumps(call)).stdout
    assert text_of(json.loads(answer)["result"]) == "caf\ufffd"


@pytest.mark.parametrize("message", [b'"caf\xe9"', b"9" * 5000], ids=["latin-1", "digits"])
def test_an_error_with_an_unreadable_message_keeps_its_code(message):
    (reply,) = from_server.parse(b'{"id":1,"error":{"code":7,"message":%b}}' % message)
    assert RpcError.received(reply.error).code == 7
