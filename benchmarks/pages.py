"""How fast the dashboard answers on a folder that `benchmarks.audit` has filled, and whether it stalls calls."""

import argparse
import json
import os
import statistics
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import httpx2

from benchmarks.audit import KEY
from benchmarks.rig import BIN, Rig, answers, free_port

FILTERS = (
    "", "caller=agent-0", "caller=agent-39&tool=deploy__delete", "persona=admin", "server=deploy", "class=destructive",
    "decision=deny", "outcome=timeout", "group=unknown", "since=30d&until=29d", "text=module_12", "text=nowhere",
)  # fmt: skip
PAGES = (
    *(f"?since={age}" for age in ("1h", "24h", "7d", "30d", "90d")),
    *(f"/audit?{query}" for query in FILTERS),
    "/servers", "/servers/github", "/callers/agent-0", "/callers/agent-0?since=90d", "/tools/github__read", "/access",
    "/approvals", "/me",
)  # fmt: skip
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
SECONDS = 4


def timed(work: Callable[[], httpx2.Response]) -> float:
    started = time.perf_counter()
    work().raise_for_status()
    return (time.perf_counter() - started) * 1000


def call_times(url: str, meanwhile: Callable[[threading.Event], None]) -> str:
    name, done, times = "github__read", threading.Event(), []
    headers = {"Authorization": f"Bearer {KEY}", "MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call"}
    body = {**CALL, "params": {"name": name, "arguments": {"message": "hello"}, "_meta": META}}
    with httpx2.Client(headers=headers | {"Mcp-Name": name}, trust_env=False) as host:
        assert not host.post(f"{url}/mcp", json=body).json()["result"].get("isError")
        (other := threading.Thread(target=meanwhile, args=(done,))).start()
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            times.append(timed(lambda: host.post(f"{url}/mcp", json=body)))
    done.set()
    other.join()
    p99 = statistics.quantiles(times, n=100)[-1]
    return f"median {statistics.median(times):.1f} ms, p99 {p99:.1f} ms, worst {max(times):.0f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dir", type=Path, required=True)
    folder, url = parser.parse_args().dir.resolve(), f"http://127.0.0.1:{free_port()}"
    config = json.loads((folder / "wicket.yaml").read_text())
    # Compressing months of journal at once is not the steady state that this is about.
    (folder / "wicket.yaml").write_text(json.dumps(config | {"audit": {"compress_after": "3650d"}}))
    env = os.environ | {"WICKET_LISTEN": url.removeprefix("http://")}
    with (
        Rig(folder, 0, 0).running("wicket", [BIN / "wicket", "serve"], lambda: answers(f"{url}/readyz"), env),
        httpx2.Client(base_url=url, trust_env=False, timeout=60) as browser,
    ):
        browser.post("/ui/sign-in", data={"key": KEY})
        call = browser.get("/api/audit?type=call", headers={"Authorization": f"Bearer {KEY}"}).json()["records"][0][
            "call"
        ]
        print("| Page | Median of 3 |\n|---|---:|")
        for page in (*PAGES, f"/calls/{call}"):
            took = statistics.median(timed(partial(browser.get, f"/ui{page}")) for _ in range(3))
            print(f"| /ui{page} | {took:.0f} ms |")

        def browse(done: threading.Event) -> None:
            while not done.is_set():
                browser.get("/ui?since=90d")

        def export(done: threading.Event) -> None:
            with browser.stream("GET", "/ui/audit/export?format=csv") as response:
                next(None for _ in response.iter_raw() if done.is_set())

        for name, meanwhile in (
            ("alone", lambda _: None),
            ("beside the 90-day overview", browse),
            ("beside an export", export),
        ):
            print(f"Calls {name}: {call_times(url, meanwhile)}")


if __name__ == "__main__":
    main()
