"""Gateways as a host's child process: how soon they list, and how fast they answer."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.cases import STDIO, Era
from benchmarks.contenders import CONTENDERS, echo_server, fastmcp_command, locked_config, wicket
from benchmarks.host import envelope, hello, message
from benchmarks.report import table, verdict
from benchmarks.rig import BIN, BenchmarkError, Command, Rig, pinned, run

IN_FLIGHT = 32
STARTS = 5
TIMES_FASTMCP, LISTING_SECONDS, HELP_SECONDS = 8, 1, 0.2


@dataclass(frozen=True)
class Child:
    title: str
    command: Command
    prefix: str = ""
    env: Mapping[str, str] | None = None


class Host:
    def __init__(self, process: "subprocess.Popen[bytes]", era: Era) -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        self._meta = {"_meta": envelope({})} if era == "stateless" else {}
        if era == "session":
            self._send(hello({}))
            self._reply()
            self._send(message("notifications/initialized"))
        self._send(message("tools/list", id="list", params=self._meta))
        self._reply()

    def calls_a_second(self, tool: str, seconds: float) -> float:
        params = {"name": tool, "arguments": {"message": "call <id>"}, **self._meta}
        template = message("tools/call", id="<id>", params=params).replace('"<id>"', "<id>")
        numbers, started = itertools.count(1), time.perf_counter()
        for number in itertools.islice(numbers, IN_FLIGHT):
            self._send(template.replace("<id>", str(number)))
        while time.perf_counter() < started + seconds:
            self._check_reply()
            self._send(template.replace("<id>", str(next(numbers))))
        for _ in range(IN_FLIGHT):
            self._check_reply()
        return (next(numbers) - 1) / (time.perf_counter() - started)

    def _send(self, line: str) -> None:
        self._input.write(f"{line}\n".encode())
        self._input.flush()

    def _reply(self) -> dict:
        reply = json.loads(self._output.readline() or "{}")
        if "result" not in reply:
            raise BenchmarkError(f"A request on stdio got {reply}")
        return reply

    def _check_reply(self) -> None:
        reply = self._reply()
        if reply["result"]["content"][0]["text"] != f"call {reply['id']}":
            raise BenchmarkError(f"A call on stdio got {reply}")


@contextmanager
def listed(rig: Rig, child: Child, era: Era) -> Iterator[tuple[Host, float]]:
    """A host that has listed the tools, and how long that took from the start."""
    command, started, pipe = pinned(rig.gateway_core, child.command), time.perf_counter(), subprocess.PIPE
    with (
        (rig.folder / "stdio.log").open("ab") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=child.env) as process,
    ):
        yield Host(process, era), time.perf_counter() - started


def measure(rig: Rig, child: Child, era: Era, seconds: int) -> tuple[float, float]:
    print(f"  on-stdio, {child.title}, {era} host", file=sys.stderr)
    with listed(rig, child, era) as (host, _):
        host.calls_a_second(f"{child.prefix}read", 1)
        rate = host.calls_a_second(f"{child.prefix}read", seconds)

    def first_listing() -> float:
        with listed(rig, child, era) as (_, took):
            return took

    return rate, median_of(first_listing)


def median_of(seconds: Callable[[], float]) -> float:
    return statistics.median(seconds() for _ in range(STARTS))


def help_seconds() -> float:
    started = time.perf_counter()
    run([BIN / "wicket", "--help"])
    return time.perf_counter() - started


def on_stdio(rig: Rig, options: argparse.Namespace) -> str:
    with echo_server(rig, STDIO) as server, wicket(rig, STDIO) as gateway:
        key = {"WICKET_KEY": gateway.headers["Authorization"].removeprefix("Bearer ")}
        own = [BIN / "wicket", "stdio", "--persona", "writer", "-c", locked_config(rig, STDIO, server)]
        children = [
            Child("Wicket", own, gateway.prefix),
            Child("Wicket, --url", [BIN / "wicket", "stdio", "--url", gateway.url], gateway.prefix, os.environ | key),
            *([Child(CONTENDERS["fastmcp"].title, fastmcp_command(server))] if "fastmcp" in options.contenders else []),
        ]
        results = {(c.title, era): measure(rig, c, era, options.duration) for c in children for era in options.eras}
    rows = [[*whose, f"{rate:,.0f}", f"{listing:.2f}"] for whose, (rate, listing) in results.items()]
    notes = ["With `--url`, the bridge shares its core with the gateway behind it."]
    for era in options.eras:
        rate, listing = results["Wicket", era]
        notes.append(f"First listing in under {LISTING_SECONDS} s, {era} host: {verdict(listing < LISTING_SECONDS)}.")
        if peer := results.get((CONTENDERS["fastmcp"].title, era)):
            times = rate / peer[0]
            notes.append(f"{times:.1f}x FastMCP, of {TIMES_FASTMCP}x, {era} host: {verdict(times >= TIMES_FASTMCP)}.")
    took = median_of(help_seconds)
    notes.append(f"`wicket --help` takes {took:.2f} s, of {HELP_SECONDS} s: {verdict(took < HELP_SECONDS)}.")
    head = ["Gateway", "Host", "Calls/s", "First listing, s"]
    return "\n\n".join([f"## Host and upstream on stdio, {IN_FLIGHT} calls in flight", table(head, rows), *notes])
