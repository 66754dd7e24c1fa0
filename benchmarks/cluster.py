"""What a call costs a cluster: CPU at each replica and in PostgreSQL, and bytes stored. Needs PostgreSQL and Redis."""

import shutil
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import psutil

from benchmarks.cases import CASES, HTTP
from benchmarks.contenders import Endpoint, direct
from benchmarks.host import prepare_call
from benchmarks.measure import cpu_seconds, measure
from benchmarks.report import table
from benchmarks.rig import CACHE, Rig
from tests.support.cluster import Cluster, Postgres, Redis
from tests.support.gateway import eventually, key_of

SECONDS = 6
STORED = "SELECT pg_total_relation_size('journal_pieces'), pg_total_relation_size('entries'), count(*) FROM entries"


def database_cpu(postgres: Postgres) -> float:
    server = psutil.Process(postgres.process.pid)
    return sum(server.cpu_times()[:4]) + sum(map(cpu_seconds, server.children()))


def until_indexed(cluster: Cluster) -> None:
    time.sleep(1)
    eventually(lambda: cluster.get("/api/audit/chains").json()["behind_bytes"] == 0, 120)


def main() -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="cluster-", dir=CACHE))
    rig, rows = Rig(folder, gateway_core=1, load_core=0), []
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder)
        stack.callback((postgres := Postgres()).close)
        stack.callback((redis := Redis()).stop)
        stack.callback((cluster := Cluster(folder, postgres.new_database(), redis.url, size=2)).close)
        echo = {"url": stack.enter_context(direct(rig, HTTP)).url}
        cluster.serve({"echo": echo, "limited": echo | {"rate_limit": "1000000/second"}})
        processes = [psutil.Process(replica.process.pid) for replica in cluster.replicas]
        signed_in = {"Authorization": f"Bearer {key_of('admin')}"}
        home, other = (
            Endpoint(f"{r.url}/mcp", p, signed_in, "echo__") for r, p in zip(cluster.replicas, processes, strict=True)
        )
        prepare_call(home, CASES[0], "session")
        for title, endpoint in (
            ("Served where it arrives", home),
            ("The same, under a limit kept in Redis", replace(home, prefix="limited__")),
            ("Passed to another replica", other),
        ):
            until_indexed(cluster)
            before = sum(map(cpu_seconds, processes)), database_cpu(postgres)
            calls = measure(rig, endpoint, CASES[0], "session", SECONDS).rate * SECONDS
            until_indexed(cluster)
            after = sum(map(cpu_seconds, processes)), database_cpu(postgres)
            rows.append(
                [title, *(f"{(end - start) * 1e3 / calls:.2f}" for start, end in zip(before, after, strict=True))]
            )
        ((journal, index, calls),) = postgres.query(cluster.database, STORED)
        memory = max(process.memory_info().rss for process in processes)
    print(table(["A read call", "CPU ms, all replicas", "CPU ms, PostgreSQL"], rows))
    print(f"\nStored for each call: {journal / calls:.0f} bytes of journal, {index / calls:.0f} of index.")
    print(f"A replica holds {memory / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
