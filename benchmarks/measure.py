"""One timed run of wrk against one endpoint."""

import json
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.cases import Case, Era, Stage
from benchmarks.contenders import Endpoint
from benchmarks.document import with_secrets
from benchmarks.host import prepare_call
from benchmarks.rig import HERE, BenchmarkError, Rig, peak_bytes, pinned, run


@dataclass(frozen=True)
class Figures:
    rate: float
    p50_ms: float
    p99_ms: float
    cpu_ms_a_call: float
    peak_mb: float
    # Above what it held before its first call.
    growth_mb: float
    ready_seconds: float


def measure(rig: Rig, endpoint: Endpoint, case: Case, era: Era, seconds: int, at_rest: int = 0) -> Figures:
    call, process = prepare_call(endpoint, case, era), endpoint.process
    wrk = ["wrk", "--threads=1", f"--connections={case.connections}", f"--duration={seconds}s", "--timeout=120s"]
    wrk += [f"--header={name}: {value}" for name, value in call.headers.items()]
    arguments = [call.body, "\n".join(call.expected), *encoded_documents(rig, case.stage, endpoint)]
    command = pinned(rig.load_core, [*wrk, "--script", HERE / "calls.lua", endpoint.url, "--", *arguments])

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
        growth_mb=(peak_bytes(process) - at_rest) / 1e6,
        ready_seconds=endpoint.ready_seconds,
    )


def encoded_documents(rig: Rig, stage: Stage, endpoint: Endpoint) -> list[Path]:
    """Write the document as JSON both ways, since a gateway is free to escape what is not ASCII."""
    text = with_secrets(stage.document_bytes, stage.secrets, endpoint.shows_token_as)
    paths = {rig.folder / "utf8.json": False, rig.folder / "ascii.json": True} if text else {}
    for path, escape in paths.items():
        path.write_text(json.dumps(text, ensure_ascii=escape), "utf-8")
    return list(paths)


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)
