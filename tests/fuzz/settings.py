"""The configuration, its variables and the lock."""

import json
import math
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from gateway.catalog.lock import read_lock, write_lock
from gateway.config import units
from gateway.config.document import read_document
from gateway.config.env_file import assignment, read_env_file
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from gateway.config.secrets import Secrets, marker
from gateway.config.variables import Expander, escaped, pieces
from gateway.pipeline.in_force import PolicyInForce
from tests.fuzz.target import fresh_file, names_a_file_elsewhere, target, texts

_CONFIGURATIONS = [Path(__file__).parents[2] / name for name in ("config/example.yaml", "gateway/config/starter.yaml")]
_PATH = Path("wicket.yaml")


@target(
    *(re.sub(rb"(?m)#.*\n", b"\n", path.read_bytes()) for path in _CONFIGURATIONS),
    'mcpServers:\n  a: &a {url: "https://u:p@a/?k=v", headers: {A: "${B:-c}"}, type: sse}\n  b: {<<: *a, prefix: ""}',
    'state_dir: "~/a\\u0041"\ncallers: {a: {persona: p, key: "${file:key}", expires: 2030-01-01}}\npersonas: {p: }',
    "oidc: {issuer: 'https://a', audience: b, personas: {}}\nlimits: {drain: 5s}\nsanitise: {patterns: {a: b+}}",
    "%YAML 1.2\n---\npersonas:\n  p: {rate_limit: 5/s, rules: [{when: 'args.a > 1', then: deny}]}\nlisten: '[::1]:80'",
)
def configuration(data):
    """It loads, or each error has its line. What loads means the same when written as JSON."""
    if names_a_file_elsewhere(read_document(data).data):
        return
    try:
        setup = parse(data, _PATH, credentials_for=())
    except SetupError as error:
        assert re.match(r"wicket\.yaml:\d+: \S", str(error))
        return
    written = re.sub(r"[\x7f-\uffff]", _as_escape, json.dumps(setup.document.data, ensure_ascii=False, indent=1))
    # YAML has room for 1,024 characters in a key.
    if max(map(len, written.split("\n"))) < 1000:
        assert parse(written.encode(), _PATH, credentials_for=()).config == setup.config


@target("a ${B} $${C} ${D:-e} $$${F} ${env:G} ${file:h} ${", 'it\'s "a"\\n\r\n # $x')
def variables(data):
    """Any text can be written so that it is read back as it is, in the configuration and in `.env`."""
    (text,) = texts(data, 1)
    if names_a_file_elsewhere(text):
        return
    expander = Expander(Path.cwd())
    assert (expander.expand(escaped(text)), expander.problems) == (text, [])
    assert list(pieces(escaped(text))) == [(text, None)]
    if all(reference is None for _, reference in pieces(text)):
        assert expander.expand(text) == next(pieces(text))[0]
    else:
        assert expander.expand(text) != text or expander.problems or "_dir}" in text
    stored = read_env_file(fresh_file("values.env", (assignment("A", text) + assignment("B", "b")).encode()))
    assert (stored.values, stored.fault) == ({"A": text, "B": "b"}, None)


@target("1.5 MiB", "500ms", "600 per minute", "100/15m", "[::1]:8300", "2027-01-31t09:30+02:00")
def quantities(data):
    (text,) = texts(data, 1)
    for read in (units.parse_duration, units.parse_size):
        with suppress(ValueError):
            assert 0 < read(text) < math.inf
    with suppress(ValueError):
        rate = units.parse_rate(text)
        assert 0 < rate.calls / rate.seconds < math.inf
    with suppress(ValueError):
        address = units.parse_address(text)
        assert units.parse_address(str(address)) == address
    with suppress(ValueError):
        assert units.parse_moment(text).tzinfo


@target(("hunter2", "hunter2-and-more", "a hunter2-and-more [REDACTED:secret] hunter2"))
def masking(data):
    first, second, text = texts(data, 3)
    secrets = Secrets([first, second])
    for piece in secrets.mask(text + first + text + second).split(marker("secret")):
        assert not any(secret in piece for secret in secrets.given)


@target(
    '{"format":1,"servers":{"p":{"name":"p","version":"1","protocol":"2025-11-25","instructions":"\\u202e",'
    '"capabilities":{"resources":{}},"tools":[{"name":"a b","description":"d","annotations":{"readOnlyHint":true},'
    '"inputSchema":{"type":"object","properties":{"n":{"maximum":1.10,"x-mcp-header":"N"}}},"_meta":{"ui":{}}}],'
    '"prompts":[{"name":"g","arguments":[]}],"templates":[{"uriTemplate":"a://{b}/{+c}"}]}}}',
    '{"format":1,"servers":{"p":{"name":"","version":"","protocol":"","tree":{"registry":"pypi","spec":"a==1",'
    '"python":"3.11","packages":{"a":{"version":"1","hashes":[]}}}}}}',
)
def lock(data):
    """It is refused with a message, or it survives rewriting, shows no hidden character, and makes a catalogue."""
    path = fresh_file("wicket.lock", data)
    try:
        read = read_lock(path)
    except SetupError as error:
        assert str(path) in str(error)
        return
    write_lock(path, read)
    assert read_lock(path).servers == read.servers
    assert path.read_text("utf-8").replace("\n", "").isprintable()
    assert PolicyInForce(_setup(), read).policy.catalog.offers.keys() == read.servers.keys() & {"p"}


@cache
def _setup():
    return parse(b"{servers: {p: {command: p}}, personas: {all: {access: destructive}}}", _PATH, credentials_for=())


def _as_escape(match):
    return f"\\u{ord(match[0]):04x}"
