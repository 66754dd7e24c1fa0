"""Time Wicket beside its peers. Tables go to stdout, progress to stderr; a wrong reply exits 1."""

import argparse
import os
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.cases import CASES, ERAS, Case, Stage
from benchmarks.contenders import CONTENDERS
from benchmarks.idle_sessions import idle_sessions
from benchmarks.machine import hardware, sync_ms
from benchmarks.measure import measure
from benchmarks.report import Results, report
from benchmarks.rig import CACHE, BenchmarkError, Rig
from benchmarks.stdio_host import on_stdio

WARM_UP_SECONDS = 1
# Cases that wrk cannot drive. Each gives its own section of the report.
OTHER_CASES = {"on-stdio": on_stdio, "idle": idle_sessions}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    selections: dict[str, list[str]] = {
        "cases": [*(case.name for case in CASES), *OTHER_CASES],
        "contenders": list(CONTENDERS),
        "eras": list(ERAS),
    }
    for option, names in selections.items():
        explanation = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(f"--{option}", nargs="+", choices=names, default=names, metavar="NAME", help=explanation)
    parser.add_argument("--duration", type=int, default=3, metavar="SECONDS", help="of each timed run (default: 3)")
    parser.add_argument("--keep", action="store_true", help="keep the logs, configurations and audit journals")
    options = parser.parse_args()
    if options.duration < 1:
        parser.error("--duration must be at least 1")
    return options


def plan(options: argparse.Namespace) -> list[tuple[str, list[Case]]]:
    """Group the cases so that each contender starts once for each stage."""
    groups: dict[tuple[Stage, str], list[Case]] = {}
    for case in CASES:
        for name in case.contenders:
            # Added latency needs its baseline, whoever else was chosen.
            if case.name in options.cases and name in (*options.contenders, "direct"):
                groups.setdefault((case.stage, name), []).append(case)
    return [(name, cases) for (_, name), cases in groups.items()]


def time_contender(rig: Rig, name: str, cases: list[Case], options: argparse.Namespace) -> Results:
    contender, results = CONTENDERS[name], Results()
    eras = [era for era in contender.eras if era in options.eras]
    with contender.start(rig, cases[0].stage) as endpoint:
        print(f"{name} (pid {endpoint.process.pid})", file=sys.stderr)
        at_rest = endpoint.process.memory_info().rss
        for case in cases:
            for era in eras:
                print(f"  {case.name}, {era} host: ", end="", file=sys.stderr, flush=True)
                if case is cases[0] and era == eras[0] and not case.least_seconds and case.work != "document":
                    measure(rig, endpoint, case, era, WARM_UP_SECONDS)
                seconds = max(options.duration, case.least_seconds)
                figures = results[case.name, name, era] = measure(rig, endpoint, case, era, seconds, at_rest)
                print(f"{figures.rate:,.1f} calls/s, {figures.cpu_ms_a_call:.3f} ms of CPU each", file=sys.stderr)
    return results


def main() -> None:
    options = parse_options()
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("The benchmark needs Linux and two cores.")
    groups, others = plan(options), [section for name, section in OTHER_CASES.items() if name in options.cases]
    if not groups and not others:
        sys.exit("None of those contenders takes part in those cases.")
    programs = ["wrk", "nginx"] if "nginx" in dict(groups) else ["wrk"]
    if missing := " ".join(program for program in programs if not shutil.which(program)):
        sys.exit(
            f"Not on PATH: {missing}. On Debian or Ubuntu: sudo apt-get install {missing}; nginx goes in /usr/sbin."
        )

    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=CACHE))
    # Cores at opposite ends of the list are often two threads of one core, so take neighbours.
    rig = Rig(folder, gateway_core=cores[-1], load_core=cores[-2])
    os.sched_setaffinity(0, [rig.load_core])
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    disk_ms, results = sync_ms(folder), Results()
    try:
        for name, cases in groups:
            results |= time_contender(rig, name, cases, options)
        sections = [report(results, disk_ms), *(section(rig, options) for section in others)]
    except BenchmarkError as error:
        sys.exit(f"Failed: {error}\nLogs are in {folder}")

    print(f"# Benchmark\n\n{hardware(folder)}.\n")
    print(f"Each gateway has one core; its host and upstream share another. Runs last {options.duration} s or more.\n")
    print("\n\n".join(sections))
    if options.keep:
        print(f"Kept {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
