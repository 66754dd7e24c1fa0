"""The figures as Markdown, and how they stand against the targets."""

from collections.abc import Iterable, Iterator, Sequence

from benchmarks.cases import (
    CASES,
    CROWD_READY_SECONDS,
    ERAS,
    HTTP,
    MEMORY_FOR_A_MESSAGE,
    MEMORY_TARGET_MB,
    STDIO,
    Case,
    Era,
)
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Figures

# By case, contender and the host's era.
Results = dict[tuple[str, str, Era], Figures]

TIMER_STEP_MS = 0.001


def report(results: Results, sync_ms: float) -> str:
    cases = [case for case in CASES if any(name == case.name for name, _, _ in results)]
    sections = [case_section(results, case, sync_ms) for case in cases]
    if rows := [row for case in cases for row in comparisons(results, case)] + list(memory(results)):
        sections.append("## Wicket's standing\n\n" + table(["Case", "Host", "Figure", "Target", "Verdict"], rows))
    return "\n\n".join(sections)


def case_section(results: Results, case: Case, sync_ms: float) -> str:
    rows, notes = [], []
    for name in case.contenders:
        contender = CONTENDERS[name]
        eras = [era for era in ERAS if (case.name, name, era) in results]
        rows += [[contender.title, era, *cells(results, case, name, era)] for era in eras]
        if eras:
            notes += [f"{contender.title} cannot serve {era} hosts." for era in ERAS if era not in contender.eras]
    if case.is_latency:
        notes.append("Added: the median, less that of the echo server called directly over HTTP.")
    if case.work == "write":
        notes.append(f"One append and fdatasync on this disk takes {sync_ms:.2f} ms ({1e3 / sync_ms:,.0f} a second).")
    lead = "Added ms" if case.is_latency else "Calls/s"
    head = ["Gateway", "Host", lead, "p50 ms", "p99 ms", "CPU ms/call", "Peak MB"]
    title = f"## {case.title}, {case.connections} connection{'' if case.connections == 1 else 's'}"
    return "\n\n".join([title, table(head, rows), *notes])


def cells(results: Results, case: Case, name: str, era: Era) -> list[str]:
    figures = results[case.name, name, era]
    lead = (
        f"{added_ms(results, case, name, era):.3f}" if case.is_latency else f"{figures.rate:,.{figures.rate < 20:d}f}"
    )
    times = (figures.p50_ms, figures.p99_ms, figures.cpu_ms_a_call)
    return [lead, *(f"{ms:.3f}" for ms in times), f"{figures.peak_mb:.0f}"]


def added_ms(results: Results, case: Case, name: str, era: Era) -> float:
    return results[case.name, name, era].p50_ms - results[case.name, "direct", era].p50_ms


def speed(results: Results, case: Case, name: str, era: Era) -> float:
    """Higher is better in every case, so that one ratio serves rates and latencies."""
    if case.is_latency:
        return 1 / max(added_ms(results, case, name, era), TIMER_STEP_MS)
    return results[case.name, name, era].rate


def comparisons(results: Results, case: Case) -> Iterator[list[str]]:
    for era in ERAS:
        if (case.name, "wicket", era) not in results:
            continue
        ours = speed(results, case, "wicket", era)
        yield from ([case.name, era, *row] for row in own_targets(results, case, era))
        for name in case.contenders:
            theirs = {e: speed(results, case, name, e) for e in ERAS if (case.name, name, e) in results}
            if name in ("wicket", "direct") or not theirs:
                continue
            ratio = ours / theirs.get(era, max(theirs.values()))
            peer = CONTENDERS[name].title + ("" if era in theirs else " (its best era)")
            figure = f"{1 / ratio:.2f}x the latency added by {peer}" if case.is_latency else f"{ratio:.2f}x {peer}"
            if target := case.targets.get(name):
                goal = f"under {1 / target:.2f}x" if case.is_latency else f"{target:g}x"
                yield [case.name, era, figure, goal, verdict(ratio >= target)]
            else:
                yield [case.name, era, figure, "", ""]


def own_targets(results: Results, case: Case, era: Era) -> Iterator[list[str]]:
    figures = results[case.name, "wicket", era]
    if case.beside and (other := results.get((case.beside, "wicket", era))):
        share = figures.rate / other.rate
        goal = [f"{case.share:.0%}", verdict(share >= case.share)] if case.share else ["", ""]
        yield [f"{share:.0%} of its rate in `{case.beside}`", *goal]
    if limit := case.p99_under_ms:
        yield [f"p99 of {figures.p99_ms:,.0f} ms", f"under {limit:,} ms", verdict(figures.p99_ms < limit)]
    if case.stage.is_crowded and era == ERAS[0]:
        ready = figures.ready_seconds
        yield [f"ready in {ready:.1f} s", f"under {CROWD_READY_SECONDS} s", verdict(ready < CROWD_READY_SECONDS)]
    if case.work == "document" and case.connections == 1:
        times = figures.growth_mb * 1e6 / case.stage.document_bytes
        goal = [f"under {MEMORY_FOR_A_MESSAGE}x", verdict(times < MEMORY_FOR_A_MESSAGE)]
        yield [f"memory grew by {times:.1f}x the message", *goal]


def memory(results: Results) -> Iterator[list[str]]:
    plain = {case.name for case in CASES if case.stage in (HTTP, STDIO)}
    if peaks := [figures.peak_mb for (case, name, _), figures in results.items() if name == "wicket" and case in plain]:
        figure = f"{max(peaks):.0f} MB resident at most, children apart"
        yield ["small calls", "", figure, f"under {MEMORY_TARGET_MB} MB", verdict(max(peaks) < MEMORY_TARGET_MB)]


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
