"""What is done to a result on its way to a host."""

import itertools
import json

from gateway.catalog.uris import expose_result, expose_uri, split_uri
from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets
from gateway.protocol import eras, from_server, revisions
from gateway.protocol.rawjson import encode
from gateway.sanitising.sanitiser import Sanitiser
from gateway.sanitising.size_cap import cap
from gateway.sanitising.text import TextCleaner
from tests.fuzz.target import fields, strict_json, strings_in, target, texts

SECRET = 'hunter2/"é-pass'
_SETTINGS, _SECRETS = Sanitise(personal=("email", "phone", "card", "iban", "ssn")), Secrets([SECRET])
_SANITISER, _CLEANER = Sanitiser(_SETTINGS, _SECRETS), TextCleaner(_SETTINGS)
# Under these keys, some places hold binary content or handles, which are not scanned.
_OPAQUE = ("data", "blob", "requestState", "taskId", "progressToken")
_RESULTS = (
    r'{"content":[{"type":"text","text":"a\n§ \ud83d\ude00"},{"type":"image","data":"AA=="}],"isError":false}',
    r'{"structuredContent":{"§":[1.10,"x§§",{"k":"{\"a\":\"§\"}"}],"n":12345678901234567890123},"_meta":{"a":1}}',
    '{"content":[{"type":"resource","resource":{"uri":"ui://a","text":"%s§"}}]}' % ("é\\u00e9\\\\" * 60),
    '{"content":[{"type":"resource_link","uri":"https://a"},{"type":"audio"}],"_meta":{"ui":{"resourceUri":"ui://a"}}}',
    '{"contents":[{"uri":"a:b","blob":"AA"}],"messages":[{"content":{"type":"resource_link","uri":"a:b"}}]}',
    '{"a":"ghp_%s a@b.co +1 415 555 2671 4111 1111 1111 1111 \u202e\u200b\U000e0041"}' % ("aB3" * 12),
)


@target(*((spelling, result) for spelling in (b"", b"\x00\x01\x02\x03") for result in _RESULTS))
def sanitiser(data):
    """The secret is planted at each §, in a spelling that the input chooses."""
    spelling, template = fields(data, 2)
    if (result := _result_in(template.replace("§".encode(), _spelled(SECRET, spelling)))) is None:
        return
    sent = encode(result)
    count = _SANITISER.clean(result)
    before, after = strict_json(sent), strict_json(encode(result))
    assert count or encode(result) == sent
    assert _shape(after) == _shape(before)
    for text in strings_in(_scanned(after)):
        assert SECRET not in text
    # The search of raw bytes may skip nothing that decoding every string would find.
    if any(_CLEANER.clean(text, _SECRETS.values)[1] for text in strings_in(_scanned(before))):
        assert count


@target(*((size, result) for size in (b"", b"\x60") for result in _RESULTS))
def size_cap(data):
    size, text = fields(data, 2)
    if (result := _result_in(text)) is None:
        return
    limit, sent = 400 + sum(size[:2]), encode(result)
    before = strict_json(sent)
    if not cap(result, limit):
        assert encode(result) == sent
        assert len(sent) <= limit or not {"content", "structuredContent"} & before.keys()
        return
    after = strict_json(encode(result))
    always_kept = {key: result[key] for key in ("isError", "resultType", "requestState") if key in before}
    assert len(encode(result)) <= limit + len(encode(always_kept))
    assert after["content"][-1]["text"].startswith("[REDACTED:cut] This result had")
    assert all(before[key] == value for key, value in after.items() if key != "content")
    whole = [*strings_in(before), encode(_result_in(text).get("structuredContent")).decode()]
    for kept in strings_in(after["content"][:-1]):
        if kept.endswith("[REDACTED:cut]"):
            assert any(original.startswith(kept.removesuffix("[REDACTED:cut]")) for original in whole)


@target(*(("ui://wicket.a+b", result) for result in _RESULTS))
def uris(data):
    """A URI leads back to its server, and no link in a result can pass for another server's."""
    uri, text = texts(data, 2)
    assert split_uri(expose_uri("own.a", uri)) == ("own.a", uri)
    assert (split := split_uri(uri)) is None or split_uri(expose_uri(*split)) == split
    if (result := _result_in(text.encode())) is None:
        return
    untagged = expose_result("own.a", result)
    content = strict_json(encode(result)).get("content")
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and block.get("type") == "resource_link" and isinstance(block.get("uri"), str):
            assert block["uri"] in untagged or (split_uri(block["uri"]) or [None])[0] == "own.a"


@target(*_RESULTS)
def older_revisions(data):
    for revision, method in itertools.product(revisions.REVISIONS, ("tools/call", "prompts/get", "resources/read")):
        if (result := _result_in(data)) is None:
            return
        before = strict_json(encode(result))
        after = strict_json(encode(eras.result_for(revision, method, result)))
        assert after.get("isError") == before.get("isError")
        if isinstance(before.get("content"), list):
            assert len(after["content"]) >= len(before["content"])


def _result_in(text):
    """As the gateway holds it, if it is JSON with one meaning."""
    try:
        strict_json(text)
        return from_server.parse(b'{"id":1,"result":%b}' % text)[0].result
    except ValueError:
        return None


def _spelled(secret, choices):
    spellings = (
        lambda char: json.dumps(char, ensure_ascii=False)[1:-1],
        lambda char: f"\\u{ord(char):04x}",
        lambda char: "\\/" if char == "/" else f"\\u{ord(char):04X}",
        lambda char: json.dumps(char)[1:-1],
    )
    pairs = zip(secret, itertools.cycle(choices or b"\0"))
    return "".join(spellings[choice % len(spellings)](char) for char, choice in pairs).encode()


def _scanned(value):
    if isinstance(value, dict):
        return [[key, _scanned(item)] for key, item in value.items() if not (key in _OPAQUE and isinstance(item, str))]
    return list(map(_scanned, value)) if isinstance(value, list) else value


def _shape(value):
    """Everything but the text of strings and keys."""
    if isinstance(value, dict):
        return tuple(map(_shape, value.values()))
    if isinstance(value, list):
        return list(map(_shape, value))
    return str if isinstance(value, str) else value
