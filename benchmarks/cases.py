"""What is measured, and what Wicket is held to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

Era = Literal["session", "stateless"]
Work = Literal["read", "write", "report", "document", "progress", "slow", "resource", "prompt", "list"]

ERAS: tuple[Era, ...] = ("session", "stateless")
MEMORY_TARGET_MB = 150
MEMORY_FOR_A_MESSAGE = 5
CROWD_READY_SECONDS = 5


@dataclass(frozen=True)
class Stage:
    """What stands behind a gateway. Each gets processes of its own."""

    transport: Literal["http", "sse", "stdio"]
    is_session_only: bool = False
    more_tools: int = 0
    document_bytes: int = 0
    # How many credentials the document holds.
    secrets: int = 0
    # 200 upstreams, 100 personas and 10,000 callers.
    is_crowded: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    stage: Stage
    contenders: tuple[str, ...]
    work: Work = "read"
    connections: int = 32
    elicitation: bool = False
    # By peer: how many times its rate Wicket must reach or, for latency, how many times less it must add.
    targets: Mapping[str, float] = field(default_factory=dict)
    # Another case, whose Wicket rate this one is given as a share of, and the least share that will do.
    beside: str | None = None
    share: float | None = None
    p99_under_ms: float | None = None
    least_seconds: int = 0

    @property
    def is_latency(self) -> bool:
        return "direct" in self.contenders


HTTP, SSE, STDIO = Stage("http"), Stage("sse"), Stage("stdio")
ALONE, PAIR = ("wicket",), ("wicket", "fastmcp")
# Two runs of one thing differ by about this much.
SAME = 0.9


def beside_fastmcp(name: str, title: str, stage: Stage, work: Work = "read") -> Case:
    return Case(name, title, stage, PAIR, work, targets={"fastmcp": 8})


def latency(name: str, title: str, stage: Stage, other: str) -> Case:
    return Case(name, title, stage, (*PAIR, other, "direct"), connections=1, targets={"fastmcp": 5})


def result_of(size: str, count: int, connections: int) -> Case:
    stage = replace(HTTP, document_bytes=count)
    name = size.replace(" ", "").lower()
    return Case(name, f"{size} result", stage, (*PAIR, "nginx"), "document", connections, targets={"fastmcp": 3})


def leaking(secrets: int) -> Case:
    stage = replace(HTTP, document_bytes=1_000_000, secrets=secrets)
    return Case(
        f"leak-{secrets}", f"1 MB result, with {secrets} to mask", stage, PAIR, "document", 4, targets={"fastmcp": 3}
    )


def catalogue_of(tools: int) -> tuple[Case, Case]:
    stage, name = replace(HTTP, more_tools=tools), f"{tools // 1000}k"
    return (
        Case(f"among-{name}", f"Read tool, among {tools:,}", stage, ALONE, beside="http", share=SAME),
        Case(f"list-{name}", f"List of {tools:,} tools", stage, PAIR, "list", 2, targets={"fastmcp": 50},
             least_seconds=tools // 1000),
    )  # fmt: skip


CASES = (
    Case("http", "Read tool, HTTP upstream", HTTP, (*PAIR, "wicket-jwt", "wicket-guards", "nginx"),
         targets={"fastmcp": 12}),
    Case("write-http", "Write tool, HTTP upstream", HTTP, ALONE, "write", beside="http", share=0.8),
    latency("latency-http", "Latency, HTTP upstream", HTTP, "nginx"),
    beside_fastmcp("report", "Nested arguments and a structured result of 9 KB", HTTP, "report"),
    beside_fastmcp("resource", "Resource read", HTTP, "resource"),
    beside_fastmcp("prompt", "Prompt get", HTTP, "prompt"),
    Case("stdio", "Read tool, stdio upstream", STDIO, (*PAIR, "mcp-proxy"), targets={"fastmcp": 15, "mcp-proxy": 4}),
    Case("write-stdio", "Write tool, stdio upstream", STDIO, ALONE, "write", beside="stdio"),
    Case("elicitation", "Host declares elicitation, stdio upstream", STDIO, ALONE, elicitation=True, beside="stdio"),
    latency("latency-stdio", "Latency, stdio upstream", STDIO, "mcp-proxy"),
    beside_fastmcp("old-http", "Read tool, session-era HTTP upstream", replace(HTTP, is_session_only=True)),
    beside_fastmcp("old-stdio", "Read tool, session-era stdio upstream", replace(STDIO, is_session_only=True)),
    beside_fastmcp("sse", "Read tool, upstream replies over SSE", SSE),
    beside_fastmcp("progress", "The same, after three progress events", SSE, "progress"),
    result_of("100 KB", 100_000, 8),
    result_of("1 MB", 1_000_000, 4),
    result_of("10 MB", 10_000_000, 1),
    leaking(1),
    leaking(100),
    *catalogue_of(1000),
    *catalogue_of(10_000),
    Case("crowd", "Read tool, with 200 upstreams, 100 personas and 10,000 callers", replace(HTTP, is_crowded=True),
         ALONE, beside="http", share=SAME),
    Case("slow", "Calls that take a second", SSE, PAIR, "slow", 1000, p99_under_ms=1200, least_seconds=8),
)  # fmt: skip
