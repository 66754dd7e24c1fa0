"""The journal's files, verifying them, and searching them."""

import gzip
import io
import itertools
import struct
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from gateway.audit import files
from gateway.audit.chain import AuditKey
from gateway.audit.filters import Filter
from gateway.audit.indexer import Indexer
from gateway.audit.journal import Journal
from gateway.audit.queries import AuditQueries
from gateway.audit.times import from_micros, read_time, to_micros
from gateway.audit.verify import verify
from gateway.config.problems import SetupError
from gateway.store.index import open_index
from gateway.store.state import StateDirectory
from tests.fuzz.target import fields, fresh_file, target, texts

_KEY = AuditKey(b"a key for fuzzing")
_CALLS = [
    {"call": f"c-{number}", "caller": caller, "server": "p", "name": name, "method": "tools/call", "outcome": outcome}
    for number, (caller, name, outcome) in enumerate(
        itertools.product(("ada", "Bo_b"), ("p__a", "p__100%"), ("ok", "timeout"))
    )
]
_LINES = b"".join(b'{"seq":%d}\n' % number for number in range(12_000))


@target(b"", b"\x00\x00\x00\x10\x00\x01x", b"\x01\x00\x00\x00\x01\x00", b'\x02\x00\x00\x00\x00\x00{"v":1,"seq":2}\n')
def tampering(data):
    """No edit to a stopped gateway's journal or head passes, except an unfinished line at its very end."""
    root, originals = _written("tampered", Path.cwd())
    path = list(originals)[data[0] % len(originals) if data else 0]
    last = [path for path in originals if path.suffix == ".jsonl"][-1]
    original, edited = originals[path], _edited(originals[path], data[2:])
    path.write_bytes(edited)
    try:
        report = verify(StateDirectory(root), _KEY)
    finally:
        path.write_bytes(original)
    is_torn = path == last and edited.startswith(original) and b"\n" not in edited[len(original) :]
    assert bool(report.problems) == (edited != original and not is_torn)


@target(b"", b"\x00\x10\x00\x01\x01", b"\x00\x18\x00\x02\x00\x01", b"\x00\x28\x00\x08" + bytes(8), b"\x10\x00\x00\x09")
def compressed_files(data):
    """A damaged file raises what its readers expect, or gives only whole lines that were written."""
    whole = _compressed(Path.cwd())
    path = fresh_file("damaged.jsonl.gz", edited := _edited(whole, data)).with_suffix("")
    found = []
    with suppress(*files.UNREADABLE):
        assert files.size_of(path) >= 0
        with files.open_file(path) as file:
            found += itertools.islice(files.whole_lines(file, 0), 10)
    assert all(chunk.endswith(b"\n") for chunk in found)
    assert edited != whole or b"".join(found) == _LINES == gzip.decompress(whole)


@target((b"\x03", b"a\nbb\n\ntorn"))
def journal_lines(data):
    start, content = fields(data, 2)
    rest = content[sum(start) :]
    assert b"".join(files.whole_lines(io.BytesIO(content), sum(start))) == rest[: rest.rfind(b"\n") + 1]


@target(("ada", "p__a", "", "", "", "", ""), ("", "", "100%", "ok", "2020-01-01", "now", "9999999999999999.1"))
def audit_filters(data):
    """The index finds exactly what reading every record would."""
    caller, tool, text, outcome, since, until, cursor = (field or None for field in texts(data, 7))
    try:
        period = {"since": since and read_time(since), "until": until and read_time(until)}
        wanted = Filter(caller=caller, tool=tool, text=text, outcome=outcome, type="call", **period)
        found = {record["call"] for record in _queries(Path.cwd()).search(wanted, before=cursor).records}
    except SetupError:
        assert since or until or cursor or outcome in ("refused", "waiting", "failed")
        return
    expected = {
        call["call"]
        for call in _CALLS
        if caller in (None, call["caller"]) and tool in (None, call["name"]) and outcome in (None, call["outcome"])
        if not text or "\n" in text or any(text.casefold() in value.casefold() for value in call.values())
    }
    assert found <= expected if since or until or cursor or "\n" in (text or "") else found == expected


@target("2027-01-31", "2027-W05-1t09:30:00.5+02:00", "0001-01-01T00:00Z", "15m", " now ")
def times(data):
    (text,) = texts(data, 1)
    try:
        written = read_time(text)
    except SetupError:
        return
    # Times are compared as text, so all must be of one length.
    assert len(written) == len("2027-01-31T09:30:00.000000Z")
    assert from_micros(to_micros(written)) == read_time(written) == written


def _edited(content, edit):
    """An edit is a position, a length to remove, and what to put there."""
    if len(edit) < 4:
        return content
    position, length = struct.unpack(">HH", edit[:4])
    position %= len(content) + 1
    return content[:position] + edit[4:] + content[position + length :]


@cache
def _written(name, folder):
    state = StateDirectory(folder / name)
    with closing(Journal(state, _KEY, file_size=900)) as journal:
        for call in _CALLS:
            journal.event("outcome", **call)
    return state.root, {path: path.read_bytes() for path in sorted(state.root.glob("*/*.json*"))}


@cache
def _queries(folder):
    state = StateDirectory(_written("searched", folder)[0])
    index = open_index(state)
    Indexer(index, state).catch_up()
    return AuditQueries(index, state)


@cache
def _compressed(folder):
    path = fresh_file(folder / "whole.jsonl", _LINES)
    list(files.compress(path))
    return files.compressed(path).read_bytes()
