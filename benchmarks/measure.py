"""One timed run of wrk against one endpoint."""

import json
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.cases import Case, Era
from benchmarks.contenders import Endpoint
from benchmarks.host import prepare_call
from benchmarks.rig import HERE, BenchmarkError, Rig, pinned, run


@dataclass(frozen=True)
class Figures:
    rate: float
    p50_ms: float
    p99_ms: float
    cpu_ms_a_call: float
    peak_mb: float
    children_mb: float


def measure(rig: Rig, endpoint: Endpoint, case: Case, era: Era, seconds: int) -> Figures:
    call, process = prepare_call(endpoint, case, era), endpoint.process
    wrk = ["wrk", "--threads=1", f"--connections={case.connections}", f"--duration={seconds}s", "--timeout=30s"]
    wrk += [f"--header={name}: {value}" for name, value in call.headers.items()]
    documents = encoded_documents(rig) if case.tool == "large" else []
    command = pinned(rig.load_core, [*wrk, "--script", HERE / "calls.lua", endpoint.url, "--", call.body, *documents])

    cpu_before = cpu_seconds(process)
    summary, _, first_wrong = run(command).partition("\nRESULT ")[2].partition("\n")
    result = json.loads(summary)
    if result["wrong"] or result["lost"] or not result["calls"]:
        counts = f"{result['calls']} replies, {result['wrong']} wrong, {result['lost']} connection errors"
        raise BenchmarkError(f"{counts}. {first_wrong}")
    return Figures(
        rate=result["calls"] / result["seconds"],
        p50_ms=result["p50_us"] / 1e3,
        p99_ms=result["p99_us"] / 1e3,
        cpu_ms_a_call=(cpu_seconds(process) - cpu_before) * 1e3 / result["calls"],
        peak_mb=peak_bytes(process) / 1e6,
        children_mb=sum(child.memory_info().rss for child in process.children(recursive=True)) / 1e6,
    )


def encoded_documents(rig: Rig) -> list[Path]:
    """Write the document as JSON both ways, since a gateway is free to escape what is not ASCII."""
    text, paths = rig.document.read_text("utf-8"), [rig.folder / "utf8.json", rig.folder / "ascii.json"]
    for path, escape in zip(paths, (False, True), strict=True):
        path.write_text(json.dumps(text, ensure_ascii=escape), "utf-8")
    return paths


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


def peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
