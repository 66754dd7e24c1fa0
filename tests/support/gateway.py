"""A real gateway process in a folder of its own, and everything that a test starts around it."""

import json
import os
import re
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager
from copy import deepcopy

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from prometheus_client.parser import text_string_to_metric_families

from tests.support.hosts import STATELESS, RawHost
from tests.support.receiver import Receiver
from tests.support.servers import BIN, Puppet

PERSONAS = {"reader": {"access": "read"}, "writer": {"access": "write"}, "admin": {"access": "destructive"}}


def key_of(caller):
    return f"key-of-{caller}-0123456789"


def eventually(condition, timeout=30):
    """For events that can only be seen from outside: a line in a file, a process gone."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited event did not happen"
        time.sleep(0.02)
    return value


class Gateway:
    def __init__(self, folder):
        self.folder, self.path, self.state = folder, folder / "wicket.yaml", folder / ".wicket"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("WICKET_", "OTEL_"))}
        self.command = [BIN / "wicket"]
        self.cleanup = ExitStack()
        self.process = self.url = self.config = None

    def puppet(self, name="p", *args, **options):
        puppet = Puppet(self.folder / name, *args, **options)
        self.cleanup.callback(puppet.stop)
        return puppet

    def receiver(self):
        receiver = Receiver()
        self.cleanup.callback(receiver.stop)
        return receiver

    def configure(self, servers, personas=None, callers=None, **settings):
        """Each persona has a caller of its name; `other` is a second admin."""
        personas = deepcopy(PERSONAS) | (personas or {})
        holders = {name: {"persona": name} for name in personas} | {"other": {"persona": "admin"}}
        holders["admin"]["roles"] = holders["other"]["roles"] = ["auditor", "approver"]
        self.config = {
            "listen": "127.0.0.1:0",
            "servers": {name: getattr(server, "entry", server) for name, server in servers.items()},
            "personas": personas,
            "callers": {name: {"key": key_of(name), **holder} for name, holder in (holders | (callers or {})).items()},
            **settings,
        }
        self.save()
        return self

    def save(self):
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(self.config, indent=2))
        draft.replace(self.path)

    def serve(self, servers, **settings):
        return self.configure(servers, **settings).lock().start()

    def run(self, *args, status=0, input=""):
        command = [*self.command, *map(str, args)]
        done = subprocess.run(
            command, cwd=self.folder, env=self.env, input=input, capture_output=True, encoding="utf-8", timeout=150
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *args, **options):
        return json.loads(self.run(*args, "--json", **options).stdout)

    def lock(self, *args):
        self.run("lock", "--yes", *args)
        return self

    def start(self, wrapper=()):
        with (self.folder / "serve.log").open("w") as log:
            command = [*wrapper, *self.command, "serve"]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        started = eventually(lambda: re.search(r"Serving .* at (\S+)/mcp", self.log) or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = started[1]
        return self

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            try:
                assert self.process.wait(40) == 0, self.log
            finally:
                self.process.kill()

    def restart(self):
        """On the same port, so that hosts can carry on."""
        self.stop()
        self.env["WICKET_LISTEN"] = self.url.partition("//")[2]
        return self.start()

    def close(self):
        with self.cleanup:
            self.stop()
        assert "Traceback" not in self.log, self.log

    @property
    def log(self):
        path = self.folder / "serve.log"
        return path.read_text("utf-8") if path.exists() else ""

    def host(self, caller="admin", revision=STATELESS, path="/mcp", **options):
        host = RawHost(self.url + path, key_of(caller), revision, **options)
        self.cleanup.callback(host.close)
        return host

    @asynccontextmanager
    async def client(self, caller="admin", revision=STATELESS, path="/mcp", **options):
        """The SDK's own client."""
        headers = {"Authorization": f"Bearer {key_of(caller)}"}
        async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
            transport = streamable_http_client(self.url + path, http_client=http)
            async with Client(transport, mode="auto" if revision == STATELESS else "legacy", **options) as client:
                assert client.protocol_version == revision
                yield client

    def http(self, method, path, caller="admin", headers=None, **options):
        credential = {"Authorization": f"Bearer {key_of(caller)}"} if caller else {}
        return httpx2.request(
            method, self.url + path, headers=credential | (headers or {}), trust_env=False, timeout=60, **options
        )

    def get(self, path, caller="admin", **options):
        return self.http("GET", path, caller, **options)

    def status_of(self, server):
        return next(item for item in self.get("/api/status").json()["servers"] if item["name"] == server)

    def metric(self, name, **labels):
        samples = (
            sample for family in text_string_to_metric_families(self.get("/metrics").text) for sample in family.samples
        )
        return sum(
            sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()
        )

    def journal_files(self):
        return sorted((self.state / "audit").glob("*.jsonl"))

    def records(self, type="outcome", **fields):
        lines = (line for path in self.journal_files() for line in path.read_bytes().split(b"\n")[:-1])
        return [record for record in map(json.loads, lines) if {"type": type, **fields}.items() <= record.items()]


def reloaded(wicket, change=None, outcome="ok"):
    earlier = len(wicket.records("reload", outcome=outcome))
    (change or wicket.save)()
    eventually(lambda: len(wicket.records("reload", outcome=outcome)) > earlier)
