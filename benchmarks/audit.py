"""How fast the audit index is made and answers, over a made-up journal of 90 days."""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.document import write_content
from benchmarks.rig import BIN, HERE
from gateway import __version__
from gateway.audit.chain import FIRST_PREVIOUS, AuditKey, Head, file_name, load_key
from gateway.audit.filters import Filter
from gateway.audit.indexer import Indexer
from gateway.audit.queries import AuditQueries
from gateway.audit.shelf import LocalShelf
from gateway.audit.times import from_micros, to_micros
from gateway.config.schema import Audit
from gateway.store.index import open_index
from gateway.store.state import StateDirectory

KEY = "auditor-key-of-the-benchmark"
DAY = 86_400_000_000
FILE_SIZE = 128 << 20
SERVERS = ("github", "tracker", "files", "search", "database", "deploy")
VERBS = ("list", "get", "search", "read", "diff", "create", "update", "comment", "move", "delete")
PERSONAS = ("analyst", "engineer", "support", "admin")
CALLERS = 40
ENDINGS = {"ok": 940, "tool_error": 25, "denied": 20, "rate_limited": 6, "timeout": 3, "awaiting_approval": 3, "": 3}


def make_gateway(folder: Path) -> None:
    echo = {"command": sys.executable, "args": [str(HERE / "echo.py"), str(write_content(folder))]}
    config = {
        "listen": "127.0.0.1:0",
        "servers": dict.fromkeys(SERVERS, echo),
        "personas": {name: {"access": "write"} for name in PERSONAS},
        "callers": {"auditor": {"persona": "admin", "key": KEY, "roles": ["auditor", "approver"]}},
    }
    (folder / "wicket.yaml").write_text(json.dumps(config, indent=2))
    subprocess.run([BIN / "wicket", "lock", "--yes"], cwd=folder, check=True, capture_output=True)


def shapes() -> tuple[list[tuple[bytes, str, float]], list[float]]:
    """Every combination of caller, tool and ending, and running weights. A few callers and tools are the busiest."""
    found, weights = [], []
    tools = enumerate(itertools.product(VERBS, SERVERS))
    for caller, (rank, (verb, server)), ending in itertools.product(range(CALLERS), tools, ENDINGS):
        persona, is_denied = PERSONAS[caller % len(PERSONAS)], ending in ("denied", "rate_limited", "")
        fields = {
            "caller": f"agent-{caller}", "persona": persona, "host": "claude-code", "host_version": "2.4.1",
            "protocol": "2026-07-28", "method": "tools/call", "request_bytes": 311, "config": "5d41402abc4b",
            "decision": "deny" if is_denied else "approve" if ending == "awaiting_approval" else "allow",
            "rule": f"personas.{persona}.{'rate_limit' if ending == 'rate_limited' else 'access'}",
        }  # fmt: skip
        if ending:
            tool_class = "read" if verb in VERBS[:5] else "destructive" if verb == "delete" else "write"
            fields |= {"name": f"{server}__{verb}", "server": server, "upstream_name": verb, "class": tool_class}
        found.append((msgspec.json.encode(fields)[1:-1], ending, 5.0 * (1 + rank % 7) ** 2))
        weights.append(ENDINGS[ending] / (caller + 1) / (rank + 1))
    return found, list(itertools.accumulate(weights))


def records(calls: int, start: int, gap: int, prefix: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    chance, (choices, weights) = random.Random(1), shapes()
    for number in range(1, calls + 1):
        shape, ending, usual_ms = chance.choices(choices, cum_weights=weights)[0]
        moment = start + number * gap
        call = b'"call":"%b-%d","request_id":%d,%b' % (prefix, number, number % 997, shape)
        call += b',"arg_names":["path"],"args_digest":"%032x"' % chance.getrandbits(128)
        if number % 10 == 0:
            call += b',"trace_id":"%032x","args":{"path":"src/module_%d.py"}' % (chance.getrandbits(128), number % 5000)
        if not ending:
            yield moment, b"outcome", b'%b,"name":"guess_%d","outcome":"denied","latency_ms":0.1' % (call, number)
        elif ending in ("denied", "rate_limited", "awaiting_approval"):
            refusal = b'"latency_ms":0.2,"reason":"The call did not run. Ask an operator."'
            yield moment, b"outcome", b'%b,"outcome":"%b",%b' % (call, ending.encode(), refusal)
        else:
            took = usual_ms * (0.3 + chance.expovariate(1))
            timings = b'"latency_ms":%.3f,"upstream_ms":%.3f,"reply_bytes":%d' % (took + 0.2, took, took * 37)
            server = b'"upstream_protocol":"2026-07-28","server_version":"1.0.0"'
            yield moment, b"intent", call
            yield moment, b"outcome", b'%b,"outcome":"%b",%b,%b' % (call, ending.encode(), timings, server)


def write_journal(state: StateDirectory, key: AuditKey, calls: int, days: float) -> None:
    start = time.time_ns() // 1000 - int(days * DAY)
    chain = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(start // 1_000_000))}-{random.getrandbits(32):08x}"
    seq, previous, last_moment, stamp = 0, FIRST_PREVIOUS, 0, b""

    def line(moment: int, kind: bytes, fields: bytes) -> bytes:
        nonlocal seq, previous, last_moment, stamp
        if moment != last_moment:
            last_moment, stamp = moment, from_micros(moment).encode()
        seq += 1
        text, previous = key.seal(previous, b'{"v":1,"seq":%d,"time":"%b","type":"%b",%b' % (seq, stamp, kind, fields))
        return text

    source = records(calls, start, int(days * DAY / calls), chain[-8:].encode())
    for part in itertools.count(1):
        with (state.folder("audit") / file_name(chain, part)).open("wb", buffering=1 << 20) as file:
            opening = {"chain": chain, "part": part, "previous": previous.decode(), "key_id": key.id}
            fields = msgspec.json.encode(opening | {"wicket": __version__})[1:-1]
            size = file.write(line(last_moment or start, b"open", fields))
            for record in source:
                if (size := size + file.write(line(*record))) >= FILE_SIZE:
                    break
            file.write(line(last_moment, b"close", b'"reason":"rotation"' if size >= FILE_SIZE else b'"reason":"stop"'))
        if size < FILE_SIZE:
            break
    (state.folder("heads") / f"{chain}.json").write_bytes(Head(seq, previous.decode()).to_line(chain, key))


def fill(folder: Path, state: StateDirectory, calls: int, days: float) -> dict[str, float]:
    make_gateway(folder)
    write_journal(state, load_key(Audit(), state, create=True), calls, days)
    index = open_index(state)
    started = time.process_time()
    Indexer(index, state).catch_up()
    seconds = time.process_time() - started
    index.close()
    return {"calls": calls, "seconds": seconds}


def questions(queries: AuditQueries) -> Iterator[tuple[str, Callable[[], Any]]]:
    newest = queries.search(Filter(named=True), 1).records[0]
    end = to_micros(newest["time"])

    def last(days: float, **more: str) -> Filter:
        return Filter(since=from_micros(end - int(days * DAY)), until=newest["time"], **more)

    for name, days in {"hour": 1 / 24, "day": 1, "7 days": 7, "19 days": 19, "30 days": 30, "90 days": 90}.items():
        yield f"Overview, last {name}", partial(queries.overview, last(days))
    narrowings = {"caller": "agent-0", "tool": "github__list", "server": "github", "persona": "analyst"}
    for name, value in narrowings.items():
        yield f"Overview, 90 days, busiest {name}", partial(queries.overview, last(90, **{name: value}))
    searches: list[dict[str, Any]] = [
        {}, {"caller": "agent-0"}, {"caller": "agent-39", "tool": "deploy__delete"}, {"persona": "admin"},
        {"server": "deploy"}, {"tool_class": "destructive"}, {"decision": "deny"}, {"outcome": "timeout"},
        {"group": "waiting"}, {"group": "unknown"}, {"tool": "guess_1"}, {"text": "MODULE_12"}, {"text": "nowhere"},
    ]  # fmt: skip
    for fields in searches:
        named = ", ".join(f"{name}={value}" for name, value in fields.items()) or "everything"
        yield f"Search, {named}", partial(queries.search, Filter(**fields))
    yield "A call and its neighbours", lambda: queries.neighbours(queries.call(newest["call"])[0])
    yield "Tools used in 30 days", partial(queries.usage, last(30).since)
    yield "State of the chains", queries.chains
    yield "Export of 10,000 calls", lambda: sum(1 for _ in itertools.islice(queries.export(Filter()), 10_000))


def median_ms(ask: Callable[[], Any]) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        ask()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=90, help="the time that the calls are spread over")
    parser.add_argument("--dir", type=Path, required=True, help="a gateway folder; reused if it is already filled")
    options = parser.parse_args()
    folder = options.dir.resolve()
    state, filled = StateDirectory(folder / ".wicket"), folder / "filled.json"
    if not filled.exists():
        if (folder / "wicket.yaml").exists():
            sys.exit(f"{folder} already has a wicket.yaml. Choose an empty folder.")
        folder.mkdir(parents=True, exist_ok=True)
        filled.write_text(json.dumps(fill(folder, state, options.calls, options.days)))
    calls, seconds = json.loads(filled.read_text()).values()
    index = open_index(state)
    Indexer(index, state).catch_up()
    written = sum(size or 0 for size in LocalShelf(state).sizes().values())
    stored = sum(path.stat().st_size for path in (state.root / "audit").iterdir())
    print(f"{calls:,} calls in {folder}. The auditor's key is {KEY}\n\n| Measure | Result |\n|---|---:|")
    print(f"| Indexing | {seconds / calls * 1e6:.1f} µs of CPU a call, {calls / seconds:,.0f} calls a second |")
    print(f"| Index | {index.path.stat().st_size / calls:.0f} bytes a call |")
    print(f"| Journal | {written / calls:,.0f} bytes a call as written, {stored / calls:,.0f} on disk now |")
    for name, ask in questions(AuditQueries(index, state)):
        print(f"| {name} | {median_ms(ask):.0f} ms |", flush=True)
    index.close()


if __name__ == "__main__":
    main()
