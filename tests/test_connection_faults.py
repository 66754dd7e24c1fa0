"""A fault in a task that serves a connection ends that connection, so that it shows and is replaced."""

import sys

import pytest

from tests.support.gateway import Gateway, eventually

# Runs the gateway with one method that raises, once, when a file appears.
WITH_A_FAULT = """
import asyncio, pathlib, pkgutil, sys
from gateway.cli.main import main

owner, _, name = sys.argv.pop(1).rpartition(".")
owner, trigger = pkgutil.resolve_name(owner), pathlib.Path("fail")
original = getattr(owner, name)

async def faulty(*args):
    async def fail():
        while not trigger.exists():
            await asyncio.sleep(0.02)
        trigger.unlink()
        raise RuntimeError("a fault")

    work, failing = asyncio.ensure_future(original(*args)), asyncio.ensure_future(fail())
    try:
        done, _ = await asyncio.wait((work, failing), return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        work.cancel()
        failing.cancel()

setattr(owner, name, faulty)
main()
"""


@pytest.fixture
def faulty(tmp_path):
    """A gateway whose log may hold a traceback."""
    wicket = Gateway(tmp_path)
    with wicket.cleanup:
        yield wicket
        wicket.stop()


@pytest.mark.parametrize(
    ("task", "dialect"),
    [
        ("stdio:StdioTransport._write", ("session", "stdio")),
        ("stdio:StdioTransport._read_stderr", ("session", "stdio")),
        ("listening:Listening._keep_open", ("stateless", "stdio")),
        ("streamable:StreamableTransport._keep_listening", ("session", "sse")),
        ("http_sse:SseTransport._read", ("session", "http+sse")),
    ],
)
def test_a_connection_whose_task_dies_is_reported_and_replaced(faulty, task, dialect):
    faulty.configure({"p": faulty.puppet("p", *dialect)}).lock()
    faulty.command = [sys.executable, "-c", WITH_A_FAULT, f"gateway.upstreams.{task}"]
    host = faulty.start().host()
    host.text("p__echo")
    (faulty.folder / "fail").touch()
    (down,) = eventually(lambda: faulty.records("upstream_down"))
    assert "the gateway failed" in down["cause"] and "RuntimeError: a fault" in faulty.log
    assert host.text("p__big", size=1) == "x"
