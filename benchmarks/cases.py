"""What is measured, and what Wicket is held to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Era = Literal["session", "stateless"]
Upstream = Literal["http", "sse", "stdio"]

ERAS: tuple[Era, ...] = ("session", "stateless")
DOCUMENT_BYTES = 1_000_000
MEMORY_TARGET_MB = 150


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    upstream: Upstream
    contenders: tuple[str, ...]
    tool: Literal["read", "write", "large"] = "read"
    connections: int = 32
    elicitation: bool = False
    # By peer: how many times its rate Wicket must reach or, for latency, how many times less it must add.
    targets: Mapping[str, float] = field(default_factory=dict)
    # Another case, whose Wicket rate this one is given as a share of.
    beside: str | None = None

    @property
    def is_latency(self) -> bool:
        return self.connections == 1


HTTP = ("wicket", "fastmcp", "nginx")
STDIO = ("wicket", "fastmcp", "mcp-proxy")
ALONE = ("wicket",)

# Run in this order for each process. `large` is last because peak memory never falls again.
CASES = (
    Case("http", "Read tool, HTTP upstream", "http", (*HTTP, "wicket-jwt"), targets={"fastmcp": 10}),
    Case("stdio", "Read tool, stdio upstream", "stdio", STDIO, targets={"fastmcp": 12, "mcp-proxy": 4}),
    Case("sse", "Read tool, HTTP upstream that replies over SSE", "sse", HTTP),
    Case("latency-http", "Latency, HTTP upstream", "http", (*HTTP, "direct"), connections=1, targets={"fastmcp": 5}),
    Case(
        "latency-stdio", "Latency, stdio upstream", "stdio", (*STDIO, "direct"), connections=1, targets={"fastmcp": 5}
    ),
    Case("write-http", "Write tool, HTTP upstream", "http", ALONE, tool="write", beside="http"),
    Case("write-stdio", "Write tool, stdio upstream", "stdio", ALONE, tool="write", beside="stdio"),
    Case("elicitation", "Host declares elicitation, stdio upstream", "stdio", ALONE, elicitation=True, beside="stdio"),
    Case("large", "1 MB result, HTTP upstream", "http", HTTP, tool="large", connections=4),
)
