"""A checker of deployments against a small policy."""

import re
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

from gateway.demo.servers import READ

PINNED = "The image is pinned to a digest or to a tag other than `latest`."
TESTED = "Tests have passed before a deployment to staging or production."
REDUNDANT = "Production runs at least two replicas."

PINNED_IMAGE = re.compile(r"(@sha256:[0-9a-f]{64}|:(?!latest$)[\w.-]+)$")

server = MCPServer(
    "deploy",
    version="1.0.0",
    instructions="Checks a planned deployment against the deployment policy. It deploys nothing.",
    log_level="WARNING",
)


class Verdict(BaseModel):
    allowed: bool
    broken_rules: list[str]


@server.tool(annotations=READ)
def check_deployment_policy(
    image: Annotated[str, Field(description="The container image, such as shop/checkout:1.4.2")],
    environment: Literal["development", "staging", "production"],
    replicas: Annotated[int, Field(ge=1)] = 1,
    tests_passed: bool = False,
) -> Verdict:
    """Say whether a deployment is allowed, and which rules it breaks."""
    kept = {
        PINNED: PINNED_IMAGE.search(image) is not None,
        TESTED: tests_passed or environment == "development",
        REDUNDANT: replicas >= 2 or environment != "production",
    }
    broken = [rule for rule, holds in kept.items() if not holds]
    return Verdict(allowed=not broken, broken_rules=broken)


@server.resource("deploy://policy", mime_type="text/markdown")
def policy() -> str:
    """The rules that a deployment must keep."""
    return f"# Deployment policy\n\n- {PINNED}\n- {TESTED}\n- {REDUNDANT}\n"


@server.prompt()
def review_deployment(image: str, environment: str = "production") -> str:
    """Review a planned deployment against the policy."""
    return (
        f"I plan to deploy {image} to {environment}. Ask me for what else you need to know, "
        f"check the plan against this policy, and tell me how to fix each broken rule.\n\n{policy()}"
    )


if __name__ == "__main__":
    server.run()
