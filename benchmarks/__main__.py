"""Time Wicket beside its peers. Tables go to stdout, progress to stderr; a wrong reply exits 1."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.cases import CASES, DOCUMENT_BYTES, ERAS, Case
from benchmarks.contenders import CONTENDERS
from benchmarks.document import mixed_text
from benchmarks.machine import hardware, sync_ms
from benchmarks.measure import measure
from benchmarks.report import Results, report
from benchmarks.rig import CACHE, BenchmarkError, Rig

WARM_UP_SECONDS = 1


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    selections: dict[str, list[str]] = {
        "cases": [case.name for case in CASES],
        "contenders": list(CONTENDERS),
        "eras": list(ERAS),
    }
    for option, names in selections.items():
        explanation = f"any of {', '.join(names)} (default: all)"
        parser.add_argument(f"--{option}", nargs="+", choices=names, default=names, metavar="NAME", help=explanation)
    parser.add_argument("--duration", type=int, default=3, metavar="SECONDS", help="of each timed run (default: 3)")
    parser.add_argument("--session-upstream", action="store_true", help="hold the echo upstream to the session era")
    parser.add_argument("--keep", action="store_true", help="keep the logs, configurations and audit journals")
    options = parser.parse_args()
    if options.duration < 1:
        parser.error("--duration must be at least 1")
    return options


def plan(options: argparse.Namespace) -> list[tuple[str, list[Case]]]:
    """Group the cases so that each contender starts once for each upstream."""
    groups: dict[tuple[str, str], list[Case]] = {}
    for case in CASES:
        for name in case.contenders:
            # Added latency needs its baseline, whoever else was chosen.
            if case.name in options.cases and name in (*options.contenders, "direct"):
                groups.setdefault((case.upstream, name), []).append(case)
    return [(name, cases) for (_, name), cases in groups.items()]


def time_contender(rig: Rig, name: str, cases: list[Case], options: argparse.Namespace) -> Results:
    contender, results = CONTENDERS[name], Results()
    eras = [era for era in contender.eras if era in options.eras]
    with contender.start(rig, cases[0].upstream) as endpoint:
        print(f"{name}, {cases[0].upstream} upstream (pid {endpoint.process.pid})", file=sys.stderr)
        for case in cases:
            for era in eras:
                print(f"  {case.name}, {era} host: ", end="", file=sys.stderr, flush=True)
                if case is cases[0]:
                    measure(rig, endpoint, case, era, WARM_UP_SECONDS)
                figures = results[case.name, name, era] = measure(rig, endpoint, case, era, options.duration)
                print(f"{figures.rate:,.0f} calls/s", file=sys.stderr)
    return results


def main() -> None:
    options = parse_options()
    if sys.platform != "linux" or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("The benchmark needs Linux and two cores.")
    if not (groups := plan(options)):
        sys.exit("None of those contenders takes part in those cases.")
    programs = ["wrk", "nginx"] if "nginx" in dict(groups) else ["wrk"]
    if missing := " ".join(program for program in programs if not shutil.which(program)):
        sys.exit(
            f"Not on PATH: {missing}. On Debian or Ubuntu: sudo apt-get install {missing}; nginx goes in /usr/sbin."
        )

    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=CACHE))
    # Cores at opposite ends of the list are often two threads of one core, so take neighbours.
    rig = Rig(folder, gateway_core=cores[-1], load_core=cores[-2], session_upstream=options.session_upstream)
    rig.document.write_text(mixed_text(DOCUMENT_BYTES), "utf-8")
    disk_ms, results = sync_ms(folder), Results()
    try:
        for name, cases in groups:
            results |= time_contender(rig, name, cases, options)
    except BenchmarkError as error:
        sys.exit(f"Failed: {error}\nLogs are in {folder}")

    print(f"# Benchmark\n\n{hardware(folder)}.\n")
    print(
        f"Each gateway has one core; wrk and the echo upstream share another. Runs last {options.duration} s.", end=" "
    )
    print(f"The upstream offers {'only the session era' if rig.session_upstream else 'both eras'}.\n")
    print(report(results, disk_ms))
    if options.keep:
        print(f"Kept {folder}", file=sys.stderr)
    else:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
