"""How much context `catalog: search` saves on five published servers, how well it finds tools, and how fast."""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.rig import BIN, HERE, run
from gateway.catalog.entries import Catalog
from gateway.config.loading import load
from gateway.config.schema import Config
from gateway.pipeline.in_force import PolicyInForce, locked_policy
from gateway.ports import Caller, Host
from gateway.protocol.revisions import STATELESS

SERVERS = {
    "files": {"npm": "@modelcontextprotocol/server-filesystem@2026.8.31", "args": ["."]},
    "everything": {"npm": "@modelcontextprotocol/server-everything@2026.8.31"},
    "memory": {"npm": "@modelcontextprotocol/server-memory@2026.8.31"},
    "git": {"command": str(BIN / "mcp-server-git")},
    "browser": {"npm": "@playwright/mcp@0.0.88"},
}
TOP = 5


def five_servers(folder: Path) -> PolicyInForce:
    personas = {name: {"access": "destructive", "catalog": name} for name in ("full", "search")}
    (path := folder / "wicket.yaml").write_text(json.dumps({"servers": SERVERS, "personas": personas}))
    if not path.with_suffix(".lock").exists():
        run([BIN / "wicket", "lock", "--yes", "-c", path])
    return locked_policy(load(path))


def listed_bytes(in_force: PolicyInForce, persona: str) -> int:
    return len(in_force.view(Host(Caller("", persona), STATELESS)).listing("tools", STATELESS))


def requests(name: str) -> list[list[str]]:
    """Model-labelled: each line is a request, and the tools that would answer it. Never tune on `held_out`."""
    return [line.split("\t") for line in (HERE / "requests" / f"{name}.tsv").read_text("utf-8").splitlines()]


def missed(catalog: Catalog, name: str) -> list[list[str]]:
    index, tools = catalog.build_index(), set(catalog.tools)
    return [
        [request, right]
        for request, right in requests(name)
        if {tool.exposed for tool in index.search(request, tools, TOP)}.isdisjoint(right.split())
    ]


def among_many(catalog: Catalog, size: int) -> list[float]:
    """Milliseconds for each request, among copies of the real tools: so every word matches many."""
    copies = range(size // len(catalog.tools) + 1)
    offers = {f"{name}{copy}": offer for copy in copies for name, offer in catalog.offers.items()}
    many = Catalog(Config.model_validate({"servers": {name: {"command": "unused"} for name in offers}}), offers)
    index, tools, times = many.build_index(), set(many.tools), []
    for request, _ in random.Random(0).sample(requests("held_out"), 100):
        started = time.perf_counter()
        index.search(request, tools, TOP)
        times.append((time.perf_counter() - started) * 1000)
    return sorted(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, help="keeps the lock between runs")
    with tempfile.TemporaryDirectory() as temporary:
        in_force = five_servers(parser.parse_args().dir or Path(temporary))
    catalog, full, searched = in_force.policy.catalog, *(listed_bytes(in_force, name) for name in ("full", "search"))
    print(
        f"{len(catalog.tools)} tools: {full:,} bytes listed, {searched:,} with search ({1 - searched / full:.1%} fewer)"
    )
    for name in ("tuning", "held_out"):
        print(f"{name}: {len(requests(name)) - len(missed(catalog, name))} of {len(requests(name))} in the top {TOP}")
    times = among_many(catalog, 10_000)
    print(f"Among 10,000 tools: median {statistics.median(times):.1f} ms, p95 {times[94]:.1f} ms")


if __name__ == "__main__":
    main()
