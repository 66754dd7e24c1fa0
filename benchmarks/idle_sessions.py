"""The memory that a session costs while it only holds its stream open."""

import argparse
import socket
import sys
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

from benchmarks.cases import HTTP
from benchmarks.contenders import CONTENDERS, Endpoint
from benchmarks.host import open_session
from benchmarks.report import table, verdict
from benchmarks.rig import BenchmarkError, Rig

SESSIONS = 10_000
TARGET_KB = 50
# Long enough for two rounds of keep-alive comments.
IDLE_SECONDS = 20


def open_stream(endpoint: Endpoint) -> socket.socket:
    url, headers = urlsplit(endpoint.url), open_session(endpoint, {})
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    stream = socket.create_connection((url.hostname, url.port), timeout=30)
    stream.sendall(f"GET {url.path} HTTP/1.1\r\nHost: {url.netloc}\r\n{lines}\r\n".encode())
    if not (head := stream.recv(4096)).startswith(b"HTTP/1.1 200"):
        raise BenchmarkError(f"A session's stream got {head!r}")
    return stream


def cost(endpoint: Endpoint) -> tuple[float, float]:
    """Kilobytes for each, and the share of a core for all."""
    process = endpoint.process
    with ExitStack() as streams:
        streams.enter_context(open_stream(endpoint))
        before = process.memory_info().rss
        for _ in range(SESSIONS - 1):
            streams.enter_context(open_stream(endpoint))
        process.cpu_percent()
        time.sleep(IDLE_SECONDS)
        return (process.memory_info().rss - before) / 1e3 / SESSIONS, process.cpu_percent() / 100


def idle_sessions(rig: Rig, options: argparse.Namespace) -> str:
    rows = []
    for name in (name for name in ("wicket", "fastmcp") if name in options.contenders):
        print(f"  idle, {name}", file=sys.stderr)
        with CONTENDERS[name].start(rig, HTTP) as endpoint:
            size, cpu = cost(endpoint)
        goal = verdict(size < TARGET_KB) if name == "wicket" else ""
        rows.append([CONTENDERS[name].title, f"{size:.0f}", f"{cpu:.1%}", goal])
    head = ["Gateway", "KB each", "CPU, of a core", f"Under {TARGET_KB} KB"]
    return f"## {SESSIONS:,} idle sessions with open streams\n\n{table(head, rows)}"
